-- The second pass over the batch, for all that the first left over. It is the
-- script's main loop.
--
-- Reads:   KEYS and ARGV; replies and values of fastpath.lua; ops and others;
--          load_rare, which script.go puts around rare_ops.lua, index.lua and
--          summaries.lua.
-- Defines: nothing. It returns the script's reply.

-- read returns the string in the key, or false if it holds none.
local function read()
  local value = values[key]
  values[key] = nil -- the operation may change it
  if value == nil then return call('MGET', key)[1] end
  return value
end

local function apply(verb, id, params)
  if not ops[verb] and not others[verb] then load_rare() end
  if others[verb] then return others[verb](key, id, params) or '-' end

  op = { verb = verb, id = id, lines = { '-' }, told = {}, holders = 0, waiters = 0, check_moved = false }
  local value = read()
  if verb == 'clear' and discard_if_damaged(value) then value = false end
  open(value)
  if verb == 'inspect' then return ops.inspect(params) end
  if value then expand(value) end
  sweep()
  local reply = ops[verb](params)
  save()

  op.lines[1] = type(reply) == 'string' and reply or status(reply)
  if op.more then say('+') end
  remind_first_waiter()
  for _, told in ipairs(op.told) do told.text = '1 ' .. now_text .. ' ' .. told[1].id .. '\n' .. status(told[1]) end
  commit()
  -- Only now can nothing fail, so no client hears of a grant that is then undone.
  for _, told in ipairs(op.told) do send(told[2], told.text) end
  return table.concat(op.lines, '\n')
end

for i = 1, #KEYS do
  if not replies[i] then
    key, journal = KEYS[i], nil
    local ok, reply = pcall(apply, ARGV[3 * i + 2], ARGV[3 * i + 3], ARGV[3 * i + 4])
    if not ok then
      undo()
      local message = type(reply) == 'table' and reply.err or tostring(reply)
      -- The driver drops its connection to a demoted primary only if it sees this.
      if find_text(message, "READONLY You can't write", 1, true) then
        return redis.error_reply('READONLY the server is a replica')
      end
      if message == 'TRYAGAIN' then
        return redis.error_reply('TRYAGAIN the slot is moving, and RESTORE was refused')
      end
      reply = '!' .. message
    end
    replies[i] = reply
  end
end
return replies
