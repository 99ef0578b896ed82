-- Reads and changes ordered tasks of one queue. join.lua explains their tickets.
--
-- KEYS   each task's hash
-- ARGV   the verb, the queue's key prefix, the back-stop, then each task's ticket
--        and the state in which it was listed
-- Reply  a text for each task, as the verb says

local verb, prefix, backstop = ARGV[1], ARGV[2], ARGV[3]
local verbs = {}

-- The text of asynq.ErrLeaseExpired.
local LEASE_EXPIRED = 'asynq: task lease expired'

local function copy_of(ticket) return prefix .. 'qlock:' .. ticket end

-- save copies a task that is about to be revoked. That is the only way to hand back
-- a task with no retry left, which asynq would otherwise archive.
function verbs.save(key)
  local ticket, unique = unpack(redis.call('HMGET', key, 'qlock_ticket', 'unique_key'))
  if not ticket then return '' end
  redis.call('HSET', key, 'qlock_saved', unique and now() + redis.call('TTL', unique) or 0)
  redis.call('HSET', copy_of(ticket), unpack(redis.call('HGETALL', key)))
  return ticket
end

-- restore brings a revoked task back as a deferred one, and reports whether it did.
local function restore(key, ticket)
  local copy = copy_of(ticket)
  local msg, unique, unique_until = unpack(redis.call('HMGET', copy, 'msg', 'unique_key', 'qlock_saved'))
  if not msg then return false end
  if redis.call('EXISTS', key) == 1 then
    -- Another task has taken its id meanwhile, so it comes back as a new task whose id
    -- is the ticket. In a message, the last of a repeated field counts.
    redis.call('HSET', prefix .. 't:' .. ticket, 'state', 'scheduled', 'msg', msg .. string.char(ID * 8 + 2, #ticket) .. ticket)
    redis.call('ZADD', prefix .. 'scheduled', '0', ticket)
    redis.call('DEL', copy)
    return false
  end
  local id = string.sub(key, #prefix + 3)
  redis.call('ZADD', prefix .. 'scheduled', backstop, id)
  redis.call('RENAME', copy, key)
  redis.call('HSET', key, 'state', 'scheduled', 'qlock_deferred', '0')
  redis.call('HDEL', key, 'qlock_saved')
  if unique and tonumber(unique_until) > now() then redis.call('SET', unique, id, 'NX', 'EX', unique_until - now()) end
  return true
end

-- Returns the task's state as a core.JobState, its time, its message's fields, and
-- its halt. A task that is gone has no more than the state.
local function examine(key, ticket)
  local state, msg, its_ticket, own_time, halt, saved =
    unpack(redis.call('HMGET', key, 'state', 'msg', 'qlock_ticket', 'qlock_deferred', 'qlock_halt', 'qlock_saved'))
  if its_ticket ~= ticket then
    if restore(key, ticket) then return examine(key, ticket) end
    return 'gone'
  end
  local text, expired, fields = read_message(msg)
  if not text then error('the message of ' .. key .. ' is in an unknown format') end
  if saved and state == 'archived' and text == LEASE_EXPIRED and redis.call('EXISTS', copy_of(ticket)) == 1 then
    -- Its worker died before asynq revoked it, so it was archived without having run.
    redis.call('ZREM', prefix .. 'archived', fields[ID])
    redis.call('DEL', key)
    return examine(key, ticket)
  elseif saved and state ~= 'active' then -- it was not revoked after all
    redis.call('DEL', copy_of(ticket))
    redis.call('HDEL', key, 'qlock_saved')
  end
  local tag, at = put_back_tag(text), '0'
  if state == 'completed' then
    return 'gone'
  elseif state == 'active' then
    state = 'running'
  elseif state == 'scheduled' and own_time then
    state, at = 'deferred', own_time
  elseif state == 'retry' and tag == ORDER_TAG then
    state = 'deferred'
  elseif state == 'archived' or expired then -- past its deadline, it fails before any middleware runs
    state = 'failed'
  elseif state == 'scheduled' or state == 'retry' and not tag then
    state, at = 'scheduled', redis.call('ZSCORE', prefix .. state, string.sub(key, #prefix + 3)) or '0'
  else
    state = 'ready'
  end
  return state, at, fields, halt
end

-- examine: '<state> <time> <retried> <retries allowed> <halt> <type>', or 'gone'.
function verbs.examine(key, ticket)
  local state, at, fields, halt = examine(key, ticket)
  if not fields then return state end
  return table.concat({state, at, fields[RETRIED], fields[RETRY], halt, fields[TYPE]}, ' ')
end

local function unmark(key, ticket)
  if redis.call('HGET', key, 'qlock_ticket') ~= ticket then return end
  redis.call('HDEL', key, 'qlock_order', 'qlock_ticket', 'qlock_halt', 'qlock_deferred', 'qlock_saved')
  redis.call('DEL', copy_of(ticket))
end

-- succeed records a success, with what join.lua needs to tell whether it stands.
function verbs.succeed(key, ticket)
  local its_ticket, msg = unpack(redis.call('HMGET', key, 'qlock_ticket', 'msg'))
  if its_ticket == ticket then
    local fields = read_fields(msg)
    redis.call('HSET', key, 'qlock_success', fields[COMPLETED_AT] .. ' ' .. fields[RETRIED])
    unmark(key, ticket)
  end
  return 'out'
end

-- remove: 'out', or '' if the task has been retried since it was listed.
function verbs.remove(key, ticket, listed)
  local state = examine(key, ticket)
  if (listed == 'failed' or listed == 'gone') and state ~= 'failed' and state ~= 'gone' then return '' end
  unmark(key, ticket)
  return 'out'
end

function verbs.halt(key, ticket)
  if examine(key, ticket) == 'failed' then redis.call('HSET', key, 'qlock_halt', 'halted') end
  return ''
end

local reply = {}
for i, key in ipairs(KEYS) do reply[i] = verbs[verb](key, ARGV[2 * i + 2], ARGV[2 * i + 3]) end
return reply
