-- Reads and shortens sequences. Each is a sorted set of '1 <ticket> <queue> <id>',
-- scored by position. Two more sets list the names that have one, and those whose
-- sequence has had more than one entry.
--
-- heads   KEYS: sequences. Reply: the first entry, its score and the length of each.
-- remove  KEYS: a sequence and the two sets. ARGV: the name, then entries.

if ARGV[1] == 'heads' then
  local reply = {}
  for i, sequence in ipairs(KEYS) do
    local first = redis.call('ZRANGE', sequence, '0', '0', 'WITHSCORES')
    reply[3 * i - 2], reply[3 * i - 1] = first[1] or '', first[2] or ''
    reply[3 * i] = tostring(first[1] and redis.call('ZCARD', sequence) or 0)
  end
  return reply
end

redis.call('ZREM', KEYS[1], unpack(ARGV, 3))
-- A last entry may still be deferred, so its name goes on counting as waiting.
if redis.call('ZCARD', KEYS[1]) == 0 then
  redis.call('ZREM', KEYS[3], ARGV[2])
  redis.call('ZREM', KEYS[2], ARGV[2])
end
return {}
