-- The first pass over the batch, for locks without contention.
--
-- Redis defines a script's functions anew on every call, and that, a pattern or
-- a number each cost about as much as a command. So this pass has no functions
-- and goes by position, and the script ends here if nothing is left over.
--
-- Reads:   KEYS and ARGV; single.lua, prelude.lua and quarantine.lua.
-- Defines: values, out_of_memory, FULL, STRING_HOLDER. It fills in replies.

local STRING_HOLDER = '^1 (%d+) (%d+) (%d+) (%S+) ((%d+) (%d+) .*)'
-- An error is known by several words, since others quote the user's name, which can be any one word.
local FULL = 'OOM command not allowed'

-- What each key holds: its text, false for a queue or nothing, nil if unknown.
local values = {}
for i = 1, #KEYS do values[KEYS[i]] = replies[i] end
replies[#KEYS + 1] = trailer

-- The keys that have an operation left over. Their later ones must follow it.
local left_over
-- The server's refusal of a write for lack of memory, once one was seen.
local out_of_memory
-- The last acquire's parameters and what they ask for. Most in a batch are alike.
local params, asked, asked_life

for i = 1, #KEYS do
  local key, verb, id = KEYS[i], ARGV[3 * i - 2], ARGV[3 * i - 1]
  local value, reply, new, life = values[key], false, nil, nil

  local simple = not contended and not (left_over and left_over[key]) and (not value or sub(value, 1, 2) == '1 ')
  if simple and verb == 'acquire' then
    -- The token is the time, if the last one was earlier.
    if not quarantine_end and (not value or #value == IDLE_LENGTH and sub(value, 3) < now_text) then
      if ARGV[3 * i] ~= params then
        params = ARGV[3 * i]
        local cut = find_text(params, '\n', 1, true)
        asked, asked_life = sub(params, 1, cut - 1), match(params, '^%d+', cut + 1)
      end
      new = '1 ' .. now_text .. ' ' .. now_text .. ' ' .. now_text .. ' ' .. id .. ' ' .. asked
      reply, life = 'g', asked_life
    end
  elseif simple and value and sub(value, ID_START, ID_START + #id) == id .. ' ' then
    if verb == 'release' then
      reply, new, life = 'z', sub(value, 1, IDLE_LENGTH), LINGER_MS
    elseif verb == 'renew' then
      local token, granted, renewed, _, terms, liveness, ttl = match(value, STRING_HOLDER)
      if token and renewed + liveness > now and (ttl == '0' or granted + ttl + OVERTIME > now) then
        new = '1 ' .. token .. ' ' .. granted .. ' ' .. now_text .. ' ' .. id .. ' ' .. terms
        reply = 'h ' .. granted .. ' 0 0 ' .. token .. ' ' .. granted .. ' ' .. ttl
        life = format('%d', liveness / 1000 + LINGER_MS)
      end
    end
  end

  -- NX tells a queue from nothing. The second pass deals with any error.
  local written = new and pcall_redis('SET', key, new, 'PX', life, value and 'XX' or 'NX')
  if written and not written.err then
    values[key], replies[i] = new, reply
  elseif refusal and (sub(verb, 1, 7) == 'acquire' or verb == 'renew_waiters' and refusal == '!EVICTING') then
    replies[i] = refusal
  else
    if written and find_text(written.err, FULL, 1, true) then out_of_memory = written.err end
    left_over = left_over or {}
    left_over[key], replies[i] = true, false
  end
end
if not left_over then return table.concat(replies, '\0') end
