-- Lists the ordered tasks of one queue that are active.
--
-- KEYS   the queue's active list
-- ARGV   the queue's key prefix, and the key space of the sequences
-- Reply  the id, the ticket and the lock's name of each

local reply = {}
for _, id in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do
  local ticket, name, space = unpack(redis.call('HMGET', ARGV[1] .. 't:' .. id, 'qlock_ticket', 'qlock_order', 'qlock_space'))
  if ticket and (space or '') == ARGV[2] then
    reply[#reply + 1], reply[#reply + 2], reply[#reply + 3] = id, ticket, name
  end
end
return reply
