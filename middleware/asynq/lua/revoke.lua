-- The steps around the revocation of a task. copies.lua explains them.
--
-- KEYS   the queue's hash of tokens
-- ARGV   the queue's key prefix and a verb, then:
--        save     the task's id, a new token, its put-back's text, and when it is due
--        resolve  the ids of tasks, or none for all that have copies
-- Reply  save: 1, or 0 if the task is gone; resolve: how many asynq has yet to revoke

if ARGV[2] == 'resolve' then
  local active = 0
  for _, id in ipairs(#ARGV > 2 and {unpack(ARGV, 3)} or redis.call('HKEYS', tokens)) do
    if resolve_copy(id) then active = active + 1 end
  end
  return active
end

local id, token, note, due = unpack(ARGV, 3)
local key = key_of(id)
resolve_copy(id) -- an earlier task with this id may still wait to be restored
unsave(id)
local state, ticket, unique = unpack(redis.call('HMGET', key, 'state', 'qlock_ticket', 'unique_key'))
if not state then return 0 end
token = ticket or token
redis.call('HSET', tokens, id, token)
redis.call('HSET', key, 'qlock_copy', token, 'qlock_saved', unique and now() + redis.call('TTL', unique) or 0)
redis.call('HSET', copy_of(token), 'qlock_note', note, 'qlock_until', due, unpack(redis.call('HGETALL', key)))
return 1
