-- The one script that changes locks. It applies a batch of operations, each to
-- one key. script.go joins its parts; docs/format.md gives the format.
--
-- KEYS[i]       the key of operation i, of n
-- ARGV[3i-2..]  the verb, id and parameters of operation i: see ops.lua
-- ARGV[3n+1]    the prefix of the notification channels
-- ARGV[3n+2]    the pass, with which the check of quarantine.lua is skipped; 'ask', to skip
--               it but look for the module; for tests, '+' and the microseconds of a quarantine
-- The rest are left out if all are empty.
-- ARGV[3n+3]    in a cluster, the hash tag of this node's shard channels
-- ARGV[3n+4]    a clock reading that overrides TIME, for tests
-- ARGV[3n+5]    in a cluster, where a batch has one key: another in its slot, see slot.go
-- ARGV[3n+6..]  the arguments of a check: see guardArgs in quarantine.go
--
-- Reply: a text for each operation (see package wire), then the server's time if it
-- was read, with NULs between them. A look at INFO adds a flag for the module to the time,
-- and a check two lines.
--
-- There is no shebang on purpose. Without one a script still runs at maxmemory,
-- provided that its first write is of a kind that needs no memory.
--
-- This first part is the shortest path: a call whose one operation takes or frees a
-- lock without contention. Such a lock is a string: its last token, then its holder
-- if it has one. fastpath.lua does the same for a batch, which needs tables.
--
-- Defines: replies, with what MGET gives for the keys; now_text, if it has read the
--          clock; contended, if the one key is a sorted set; short names for library functions.

local pcall_redis, find_text, match, sub = redis.pcall, string.find, string.match, string.sub
-- Tokens and times have 16 digits, so these are fixed.
local IDLE_LENGTH, ID_START = 18, 54

local replies = pcall_redis('MGET', unpack(KEYS))
if replies.err then return redis.error_reply(replies.err .. ' (MGET)') end
local now_text, contended

if #replies == 1 then
  local value, verb, id, params, _, pass, _, clock = replies[1], unpack(ARGV)
  if verb == 'release' then
    if value and sub(value, ID_START, ID_START + #id) == id .. ' ' and sub(value, 1, 2) == '1 ' and
        not pcall_redis('SET', KEYS[1], sub(value, 1, IDLE_LENGTH), 'PX', '3000').err then
      return 'z\0'
    end
  elseif verb == 'acquire' and (not value or #value == IDLE_LENGTH) and (pass == tostring(pcall_redis) or pass == 'any') then
    local time = (not clock or clock == '') and pcall_redis('TIME')
    now_text = not time and clock or not time.err and time[1] .. sub('00000', #time[2]) .. time[2]
    -- The token is the time, if the last one was earlier.
    if now_text and (not value or sub(value, 1, 2) == '1 ' and sub(value, 3) < now_text) then
      local cut = find_text(params, '\n', 1, true)
      local held = '1 ' .. now_text .. ' ' .. now_text .. ' ' .. now_text .. ' ' .. id .. ' ' .. sub(params, 1, cut - 1)
      -- MGET gives nothing for a sorted set too, and NX tells the two apart.
      local written = pcall_redis('SET', KEYS[1], held, 'PX', match(params, '^%d+', cut + 1), value and 'XX' or 'NX')
      if written and not written.err then return 'g\0' .. now_text end
      contended = not written
    end
  end
end
