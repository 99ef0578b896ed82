-- Reads and changes sequences. Each is a sorted set of '1 <ticket> <queue> <id>', scored by when
-- the task joined. Two more sets list the names that have one, and those whose sequence has had
-- more than one entry. "A sequence's keys" are those three. ARGV[1] is the verb.
--
-- heads   KEYS: sequences. Reply: for each, the first entry, its score, the second's score and the length.
-- remove  KEYS: a sequence's. ARGV: its name, then entries.
-- move    KEYS: a sequence's, and another's. ARGV: their names, then entries of the first.
-- adopt   As move, for all the entries.
-- space   KEYS: the hash of key spaces. ARGV: a namespace, its own space, and "1" to take one.
--         Reply: its space, and "1" if that is settled.

local verb = ARGV[1]

if verb == 'heads' then
  local reply = {}
  for i, sequence in ipairs(KEYS) do
    local front = redis.call('ZRANGE', sequence, '0', '1', 'WITHSCORES')
    reply[4 * i - 3], reply[4 * i - 2], reply[4 * i - 1] = front[1] or '', front[2] or '', front[4] or ''
    reply[4 * i] = tostring(front[1] and redis.call('ZCARD', sequence) or 0)
  end
  return reply
end

if verb == 'space' then
  local space = redis.call('HGET', KEYS[1], ARGV[2])
  if space then return {space, '1'} end
  space = redis.call('EXISTS', KEYS[1]) == 0 and '' or ARGV[3]
  if ARGV[4] == '1' then redis.call('HSET', KEYS[1], ARGV[2], space) end
  return {space, ARGV[4]}
end

if verb == 'remove' then
  redis.call('ZREM', KEYS[1], unpack(ARGV, 3))
elseif verb == 'move' then
  for i = 4, #ARGV do
    local score = redis.call('ZSCORE', KEYS[1], ARGV[i])
    if score then redis.call('ZADD', KEYS[4], score, ARGV[i]) end
  end
  redis.call('ZREM', KEYS[1], unpack(ARGV, 4))
else
  redis.call('ZUNIONSTORE', KEYS[4], 2, KEYS[1], KEYS[4], 'AGGREGATE', 'MIN')
  redis.call('DEL', KEYS[1])
end
if KEYS[4] and redis.call('EXISTS', KEYS[4]) == 1 then
  redis.call('ZADD', KEYS[5], '0', ARGV[3])
  redis.call('ZADD', KEYS[6], '0', ARGV[3])
end
-- A last entry may still be deferred, so its name goes on counting as waiting.
if redis.call('ZCARD', KEYS[1]) == 0 then
  redis.call('ZREM', KEYS[3], ARGV[2])
  redis.call('ZREM', KEYS[2], ARGV[2])
end
return {}
