-- Saves and restores copies of tasks that asynq is told to revoke. That is the only way to hand
-- back a task with no retry left, which asynq would otherwise archive. Go puts this file after
-- message.lua, in every script that may meet such a task.
--
-- ARGV[1] is the queue's key prefix. A copy is named by a token, which is the ticket of an
-- ordered task. One hash for each queue has the tokens, by task id.

local prefix = ARGV[1]
local tokens = prefix .. 'qlock:saved'

local function key_of(id) return prefix .. 't:' .. id end
local function copy_of(token) return prefix .. 'qlock:' .. token end

local function discard_copy(id, token)
  redis.call('DEL', copy_of(token))
  if redis.call('HGET', tokens, id) == token then redis.call('HDEL', tokens, id) end
end

-- Drops the copy of a task that was not revoked after all.
local function unsave(id)
  local saved, token, ticket = unpack(redis.call('HMGET', key_of(id), 'qlock_saved', 'qlock_copy', 'qlock_ticket'))
  if not saved then return end
  discard_copy(id, token or ticket or '')
  redis.call('HDEL', key_of(id), 'qlock_saved', 'qlock_copy')
end

-- Brings a revoked task back into the retry set, as if asynq had stored its put-back.
local function restore(id, token)
  local key, copy = key_of(id), copy_of(token)
  local msg, unique, unique_until, note, due =
    unpack(redis.call('HMGET', copy, 'msg', 'unique_key', 'qlock_saved', 'qlock_note', 'qlock_until'))
  if redis.call('EXISTS', key) == 1 then
    -- Another task has taken its id meanwhile, so it comes back as a new task whose id is the token.
    redis.call('HSET', key_of(token), 'state', 'scheduled', 'msg', write_fields(msg, {[ID] = token}))
    redis.call('ZADD', prefix .. 'scheduled', '0', token)
    return discard_copy(id, token)
  end
  -- A copy with no note is that of a deferred task, which sleeps for a day.
  redis.call('ZADD', prefix .. 'retry', due or now() + 86400, id)
  redis.call('RENAME', copy, key)
  redis.call('HSET', key, 'state', 'retry', 'msg', write_fields(msg, {[ERROR] = note or ORDER_TAG}))
  redis.call('HDEL', key, 'qlock_saved', 'qlock_copy', 'qlock_note', 'qlock_until', 'qlock_started')
  if unique and tonumber(unique_until) > now() then redis.call('SET', unique, id, 'NX', 'EX', unique_until - now()) end
  discard_copy(id, token)
end

-- Restores a task or drops its copy, once it is clear which is due. It reports whether asynq has yet
-- to revoke the task. token may be nil.
local function resolve_copy(id, token)
  token = token or redis.call('HGET', tokens, id)
  if not token then return false end
  if redis.call('EXISTS', copy_of(token)) == 0 then return discard_copy(id, token) end
  local state, msg, saved, its_token, ticket =
    unpack(redis.call('HMGET', key_of(id), 'state', 'msg', 'qlock_saved', 'qlock_copy', 'qlock_ticket'))
  if not saved or (its_token or ticket) ~= token then return restore(id, token) end
  if state == 'active' then return true end
  if state ~= 'archived' or read_message(msg) ~= LEASE_EXPIRED then return unsave(id) end
  -- Its worker died before asynq revoked it, so it was archived without having run.
  redis.call('ZREM', prefix .. 'archived', id)
  redis.call('DEL', key_of(id))
  return restore(id, token)
end


-- Returns a pending task's pending_since, and first gives it one if it has none. asynq sets none when
-- it takes a task back at shutdown, or an operator runs one.
local function pending_since(id, stored)
  if stored then return stored end
  local since = now() .. '000000000'
  redis.call('HSET', key_of(id), 'pending_since', since)
  return since
end
