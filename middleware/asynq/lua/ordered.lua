-- Reads and changes ordered tasks of one queue. join.lua explains their tickets.
--
-- KEYS   each task's hash
-- ARGV   the queue's key prefix, the verb, a text for the verb, then each task's ticket and
--        another text for the verb
-- Reply  a text for each task, as the verb says

local verb, shared = ARGV[2], ARGV[3]
local verbs = {}

local function id_of(key) return string.sub(key, #prefix + 3) end

-- Returns the task's state as a jobdriver.State, its time, and its message's fields. A task that
-- is gone has no more than the state.
local function examine(key, ticket)
  local id = id_of(key)
  local function read()
    return unpack(redis.call('HMGET', key, 'state', 'msg', 'qlock_ticket', 'qlock_deferred', 'qlock_saved'))
  end
  local state, msg, its_ticket, own_time, saved = read()
  if (saved or its_ticket ~= ticket) and redis.call('EXISTS', copy_of(ticket)) == 1 then
    resolve_copy(id, ticket)
    state, msg, its_ticket, own_time = read()
  end
  -- Trimming the archive can leave a task's hash, which can then be neither run nor deleted.
  if its_ticket ~= ticket or state == 'completed' or state == 'archived' and not redis.call('ZSCORE', prefix .. state, id) then
    return 'gone'
  end
  local text, expired, fields = read_message(msg)
  if not text then error('the message of ' .. key .. ' is in an unknown format') end
  fields.state = state
  local tag, at = put_back_tag(text), '0'
  if state == 'active' then
    state = 'running'
  elseif state == 'scheduled' and own_time then
    state, at = 'deferred', own_time
  elseif state == 'retry' and tag == ORDER_TAG then
    state = 'deferred'
  elseif state == 'archived' or expired then -- past its deadline, it fails before any middleware runs
    state = 'failed'
  elseif state == 'scheduled' or state == 'retry' and not tag then
    state, at = 'scheduled', redis.call('ZSCORE', prefix .. state, id) or '0'
  else
    state = 'ready'
  end
  return state, at, fields
end

-- A live worker extends asynq's lease on its task every 5 s.
local function heartbeat(key)
  return (redis.call('ZSCORE', prefix .. 'lease', id_of(key)) or '0') .. '+' .. (redis.call('HGET', key, 'qlock_touches') or '0')
end

-- examine: 'gone', or the fields that parseExamined in Go reads.
function verbs.examine(key, ticket)
  local state, at, fields = examine(key, ticket)
  if not fields then return state end
  local halt, due, run_by = unpack(redis.call('HMGET', key, 'qlock_halt', 'qlock_due', 'qlock_run_by'))
  -- A put-back quotes the error before it.
  local rescued = string.find(fields[ERROR], RESCUED, 1, true) or string.find(fields[ERROR], LEASE_EXPIRED, 1, true)
  return table.concat({
    state, at, state == 'running' and heartbeat(key) or '0', fields[RETRIED], fields[RETRY], fields.state == 'archived' and '1' or '0',
    rescued and '1' or '0', halt, fields[DEADLINE], due or '0 0', run_by or '0 0', fields[TYPE],
  }, ' ')
end

-- list is examine for a task that was found in the sequence name, of the shared key space. An
-- entry moves to another sequence without the task's hash, which so learns of it here.
function verbs.list(key, ticket, name)
  local reply = verbs.examine(key, ticket)
  local its_name, space = unpack(redis.call('HMGET', key, 'qlock_order', 'qlock_space'))
  if reply ~= 'gone' and (its_name ~= name or (space or '') ~= shared) then
    redis.call('HSET', key, 'qlock_order', name, 'qlock_space', shared)
  end
  return reply
end

-- payload: '+' and the payload, or '' for a task that is gone.
function verbs.payload(key, ticket)
  if examine(key, ticket) == 'gone' then return '' end
  return '+' .. read_fields(redis.call('HGET', key, 'msg'), true)[PAYLOAD]
end

local function is_ours(key, ticket) return redis.call('HGET', key, 'qlock_ticket') == ticket end

local function unmark(key, ticket)
  if not is_ours(key, ticket) then return end
  redis.call('HDEL', key, 'qlock_order', 'qlock_space', 'qlock_ticket', 'qlock_halt', 'qlock_deferred', 'qlock_due', 'qlock_run_by',
    'qlock_started', 'qlock_touches')
end

function verbs.begin(key, ticket)
  if is_ours(key, ticket) then
    local fields = read_fields(redis.call('HGET', key, 'msg'))
    if fields[RETRIED] >= fields[RETRY] then redis.call('HSET', key, 'qlock_started', '1') end
    redis.call('HDEL', key, 'qlock_run_by')
  end
  return ''
end

function verbs.touch(key, ticket)
  if is_ours(key, ticket) then redis.call('HINCRBY', key, 'qlock_touches', 1) end
  return ''
end

-- succeed records a success, with what join.lua needs to tell whether it stands.
function verbs.succeed(key, ticket)
  if is_ours(key, ticket) then
    local fields = read_fields(redis.call('HGET', key, 'msg'))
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

-- Adds to the queue's statistics, of which asynq keeps each day's for 90 days. shared is the date.
local function count(statistic)
  redis.call('INCR', prefix .. statistic)
  local daily = prefix .. statistic .. ':' .. shared
  if redis.call('INCR', daily) == 1 then redis.call('EXPIRE', daily, 90 * 86400) end
end

-- rescue: 'done' if it has failed the attempt of a task whose heartbeat is still the one given.
function verbs.rescue(key, ticket, last_heartbeat)
  local id, state, _, fields = id_of(key), examine(key, ticket)
  if state ~= 'running' or heartbeat(key) ~= last_heartbeat then return '' end
  local changes = {[ERROR] = RESCUED, [LAST_FAILED_AT] = now()}
  local last, started = fields[RETRIED] >= fields[RETRY], redis.call('HDEL', key, 'qlock_started') == 1
  unsave(id)
  if last and started then
    redis.call('ZADD', prefix .. 'archived', now(), id)
    redis.call('HSET', key, 'state', 'archived')
  else
    changes[RETRIED], changes[RETRY] = fields[RETRIED] + 1, last and fields[RETRIED] + 1 or fields[RETRY]
    redis.call('RPUSH', prefix .. 'pending', id) -- the front
    redis.call('HSET', key, 'state', 'pending', 'pending_since', now() .. '000000000')
  end
  redis.call('HSET', key, 'msg', write_fields(redis.call('HGET', key, 'msg'), changes))
  redis.call('LREM', prefix .. 'active', 0, id)
  redis.call('ZREM', prefix .. 'lease', id)
  count('processed')
  count('failed')
  return 'done'
end

-- promise stores the time by which a task is to run. asynq would take up to 5 s to see that it
-- is due, but a deferred task can be woken at once.
function verbs.promise(key, ticket, run_by)
  local state, at, fields = examine(key, ticket)
  if not fields then return '' end
  redis.call('HSET', key, 'qlock_run_by', run_by)
  if state == 'scheduled' and fields.state == 'scheduled' and tonumber(at) <= now() then
    redis.call('HSET', key, 'qlock_deferred', at)
  end
  return ''
end

-- skip: 'out' if it has completed the task, as asynq would have, with the given result.
function verbs.skip(key, ticket, result)
  local id, state, _, fields = id_of(key), examine(key, ticket)
  if state == 'gone' or state == 'running' or fields.state == 'archived' then return '' end
  if fields.state == 'pending' then
    redis.call('LREM', prefix .. 'pending', -1, id) -- from the front, which it is near
  else
    redis.call('ZREM', prefix .. fields.state, id)
  end
  local unique = fields[UNIQUE_KEY]
  if unique and redis.call('GET', unique) == id then redis.call('DEL', unique) end
  if fields[RETENTION] then
    unmark(key, ticket)
    redis.call('ZADD', prefix .. 'completed', now() + fields[RETENTION], id)
    redis.call('HSET', key, 'state', 'completed', 'result', result,
      'msg', write_fields(redis.call('HGET', key, 'msg'), {[COMPLETED_AT] = now()}))
  else
    redis.call('DEL', key)
  end
  count('processed')
  return 'out'
end

local reply = {}
for i, key in ipairs(KEYS) do reply[i] = verbs[verb](key, ARGV[2 * i + 2], ARGV[2 * i + 3]) end
return reply
