-- The one script that changes locks. It applies a batch of operations, each to
-- one key. script.go joins its parts; docs/architecture.md gives the format.
--
-- KEYS[i]       the key of operation i
-- ARGV[1]       the prefix of the notification channels
-- ARGV[2]       in a cluster, the hash tag of this node's shard channels, or ''
-- ARGV[3]       a clock reading that overrides TIME, for tests, or ''
-- ARGV[4]       '<replication id> <microseconds of quarantine left>', or ''
-- ARGV[3i+2..]  the verb, id and parameters of operation i: see ops.lua
-- ARGV[8]       in a cluster, where a batch has one key: another in its slot, see slot.go
--
-- Reply: one text per operation (see decode.go), then the server's time.
--
-- Defines: now and now_text, quarantine_end, and short names for library functions.
--
-- There is no shebang on purpose. Without one a script still runs at maxmemory,
-- provided that its first write is of a kind that needs no memory.

local pcall_redis = redis.pcall
local find_text, match, format, sub = string.find, string.match, string.format, string.sub

-- As in store.go: microseconds, and milliseconds for key expiry.
local OVERTIME, LINGER_MS = 50000, '3000'

-- A time has 16 digits and `..` keeps 14, so times always go through format.
local now_text = ARGV[3]
if now_text == '' then
  local time = pcall_redis('TIME')
  if time.err then return redis.error_reply(time.err .. ' (TIME)') end
  now_text = time[1] .. sub('00000', #time[2]) .. time[2]
end
local now = now_text + 0

-- Nothing is granted while this is set.
local quarantine_end
if ARGV[4] ~= '' then
  local known, left = match(ARGV[4], '^(%S*) (%d+)$')
  local info = pcall_redis('INFO', 'replication')
  if type(info) == 'table' then return redis.error_reply(info.err .. ' (INFO)') end
  if match(info, 'master_replid:(%x+)') ~= known then
    return redis.error_reply('NEWEPOCH the server was restarted or promoted')
  end
  if left ~= '0' then quarantine_end = now + left end
end
