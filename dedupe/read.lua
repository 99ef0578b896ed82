-- Reads an entry on its primary, for clients that would send a GET to a replica.
--
-- KEYS[1]  the entry
--
-- Reply: the entry, or nil.

return redis.call('GET', KEYS[1])
