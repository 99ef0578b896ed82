-- Replaces a record if its first line is one of those expected. Without any, it only
-- reads: unlike a GET, a script is never answered by a replica or a client's cache.
--
-- KEYS[1]    the record
-- ARGV[1]    the new record
-- ARGV[2]    its lifetime in ms
-- ARGV[3...] the first lines expected, with '' for no record
--
-- Reply: the record that is there afterwards, or ''. Of a new one, only its first line.
--        The error EVICTS, for the start of a run on a server that may have evicted the record of one.

-- A server that hides INFO passes.
local function evicts()
  local stats = redis.pcall('INFO', 'stats')
  if type(stats) ~= 'string' or not string.find(stats, '\nevicted_keys:[1-9]') then return false end
  return not string.find(redis.call('INFO', 'memory'), '\nmaxmemory_policy:noeviction', 1, true)
end

local old = redis.call('GET', KEYS[1]) or ''
local head = string.match(old, '^[^\n]*')
for i = 3, #ARGV do
  if head == ARGV[i] then
    if string.find(ARGV[1], '^1 started ') and evicts() then return redis.error_reply('EVICTS keys') end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return string.match(ARGV[1], '^[^\n]*')
  end
end
return old
