-- What the rest of the script needs, once single.lua has not ended it.
--
-- Reads:   ARGV; what single.lua defines.
-- Defines: now, the arguments after the operations by name, format.

local format = string.format
local channel_prefix, pass, shard_tag, clock, same_slot_key, record_key = unpack(ARGV, 3 * #KEYS + 1)

-- As in store.go: microseconds, and milliseconds for key expiry.
local OVERTIME, LINGER_MS = 50000, '3000'

-- A time has 16 digits and `..` keeps 14, so times always go through format.
if not now_text and clock and clock ~= '' then
  now_text = clock
elseif not now_text then
  local time = pcall_redis('TIME')
  if time.err then return redis.error_reply(time.err .. ' (TIME)') end
  now_text = time[1] .. sub('00000', #time[2]) .. time[2]
end
local now = now_text + 0

