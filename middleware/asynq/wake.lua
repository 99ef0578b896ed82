-- Moves parked tasks of one asynq queue from its retry set to the front of its
-- pending list. A task in any other condition is left as it is.
--
-- KEYS   the retry set, the pending list, then each task's hash
-- ARGV   the prefix of task keys, the text that every put-back's error
--        contains, then each task's id and the text of its own put-back
-- Reply  for each task: "done", "later", "gone" or "missing"

local retry, pending = KEYS[1], KEYS[2]
local task_prefix, any_put_back = ARGV[1], ARGV[2]

-- How many woken tasks a newly woken one queues behind, at most.
local MAX_RUN = 256
local ERROR_FIELD = 7

local function varint(s, at)
  local value, scale = 0, 1
  repeat
    local byte = string.byte(s, at)
    if not byte then return nil end
    value, scale, at = value + byte % 128 * scale, scale * 128, at + 1
  until byte < 128
  return value, at
end

-- Reads the error from a task's protobuf message, or nil if it cannot. A search
-- of the whole message could be misled by the payload.
local function last_error(msg)
  local at = 1
  while at <= #msg do
    local tag, value
    tag, at = varint(msg, at)
    if not tag then return nil end
    value, at = varint(msg, at)
    if not value then return nil end
    if tag % 8 == 2 then
      if tag == ERROR_FIELD * 8 + 2 then return string.sub(msg, at, at + value - 1) end
      at = at + value
    elseif tag % 8 ~= 0 then
      return nil
    end
  end
  return at == #msg + 1 and '' or nil
end

-- Returns the task's verdict, and whether this put-back still holds it.
local function examine(key, put_back)
  local kind = redis.call('TYPE', key).ok
  if kind == 'none' then return 'missing' end
  if kind ~= 'hash' then return 'done' end
  local state, msg = unpack(redis.call('HMGET', key, 'state', 'msg'))
  if state == 'active' then return 'later' end
  if state == 'archived' or state == 'completed' or state == 'scheduled' or state == 'aggregating' then
    return 'gone'
  end
  local text = state == 'retry' and msg and last_error(msg)
  if not text then return 'done' end
  if not string.find(text, any_put_back, 1, true) then return 'gone' end
  return 'done', string.find(text, put_back, 1, true)
end

-- Takes the already woken tasks off the front of the pending list. asynq deletes
-- pending_since on delivery, so an old qlock_woken does not match.
local function pop_woken()
  local run = {}
  while #run < MAX_RUN do
    local id = redis.call('LINDEX', pending, -1)
    if not id then break end
    local since, woken = unpack(redis.call('HMGET', task_prefix .. id, 'pending_since', 'qlock_woken'))
    if not woken or woken ~= since then break end
    run[#run + 1] = redis.call('RPOP', pending)
  end
  return run
end

local function has_type(key, want)
  local kind = redis.call('TYPE', key).ok
  return kind == want or kind == 'none'
end

local known_layout = has_type(retry, 'zset') and has_type(pending, 'list')
local time = redis.call('TIME')
local now_ns = time[1] .. string.format('%06d', tonumber(time[2])) .. '000'

local verdicts, front = {}, nil
for i = 1, #KEYS - 2 do
  local key, id = KEYS[i + 2], ARGV[2 * i + 1]
  local verdict, parked = examine(key, ARGV[2 * i + 2])
  verdicts[i] = verdict
  if parked and known_layout and redis.call('ZREM', retry, id) == 1 then
    redis.call('HSET', key, 'state', 'pending', 'pending_since', now_ns, 'qlock_woken', now_ns)
    front = front or pop_woken()
    front[#front + 1] = id
  end
end

-- asynq dequeues from the right.
for i = front and #front or 0, 1, -1 do
  redis.call('RPUSH', pending, front[i])
end
return verdicts
