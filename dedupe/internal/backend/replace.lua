-- Sets or deletes an entry, and tells the processes that have a local tier.
--
-- KEYS[1]  the entry
-- ARGV[1]  the new entry, or '' to delete the key
-- ARGV[2]  its lifetime in ms
-- ARGV[3]  the cache's channel
-- ARGV[4]  the key as the cache knows it, since a client's hook can change KEYS[1]
--
-- Reply: '', or why the message could not be published.

if ARGV[1] == '' then
  redis.call('DEL', KEYS[1])
else
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
local published = redis.pcall('PUBLISH', ARGV[3], ARGV[4])
return type(published) == 'table' and published.err or ''
