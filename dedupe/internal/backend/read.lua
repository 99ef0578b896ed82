-- Reads an entry on its primary, for clients that would answer a GET from a replica or a cache.
--
-- KEYS[1]  the entry
--
-- Reply: the entry, or nil.

return redis.call('GET', KEYS[1])
