-- Moves parked and deferred tasks of one asynq queue from its retry set or its
-- scheduled set to the front of its pending list. A task in any other condition is
-- left as it is.
--
-- KEYS   the retry set, the scheduled set, the pending list, then each task's hash
-- ARGV   the queue's key prefix, then for each task: its id, its tag, its lock,
--        and "1" in a bulk wake
-- Reply  for each task: "done", "later", "gone" or "missing"
--
-- asynq dequeues from the right of the pending list, which this file calls the
-- front. From there the list holds the tasks that were woken for their turn,
-- those that were woken in bulk, and the backlog. A task that wakes have passed before
-- joins the first of those classes, so that busy locks cannot starve the rest.

local retry, scheduled, pending = KEYS[1], KEYS[2], KEYS[3]

local TURN, BULK, BACKLOG = 1, 2, 3
-- Lua can pass only a few thousand arguments to one command.
local MAX_ARGS = 1000
-- LINSERT passes about this many entries in the time it takes to move one.
local MOVE_COST = 16

-- Returns the task's verdict and, if this put-back still holds it, the set that it is in.
local function examine(key, id, tag)
  local kind = redis.call('TYPE', key).ok
  if kind == 'none' then
    resolve_copy(id)
    kind = redis.call('TYPE', key).ok
  end
  if kind == 'none' then return 'missing' end
  if kind ~= 'hash' then return 'done' end
  local state, msg, own_time = unpack(redis.call('HMGET', key, 'state', 'msg', 'qlock_deferred'))
  if state == 'active' then return 'later' end
  if state == 'scheduled' and own_time and tag == ORDER_TAG then
    if tonumber(own_time) <= now() then return 'done', scheduled end
    redis.call('ZADD', scheduled, 'XX', own_time, id) -- asynq delivers it then
    redis.call('HDEL', key, 'qlock_deferred')
    return 'done'
  end
  if state == 'archived' and redis.call('HEXISTS', key, 'qlock_saved') == 1 and redis.call('HEXISTS', tokens, id) == 1 then
    resolve_copy(id)
    return examine(key, id, tag)
  end
  if state == 'archived' or state == 'completed' or state == 'scheduled' or state == 'aggregating' then
    return 'gone'
  end
  local text, expired = read_message(msg or '')
  if not text then return 'done' end
  -- asynq fails a task that is past its deadline before any middleware runs, so
  -- that task will not come for its place.
  local verdict = expired and 'gone' or 'done'
  local found = put_back_tag(text)
  -- A look-ahead gives a task its place first, and then takes it out of the queue.
  if state == 'pending' and found ~= tag and tag ~= ORDER_TAG and not expired then return 'later' end
  if state ~= 'retry' then return verdict end
  if not found then return 'gone' end
  return verdict, found == tag and retry
end

-- Returns the class, pending_since and id of the nth task from the front. asynq
-- deletes pending_since on delivery, so the marks of an old wake do not match.
local function nth(n)
  local id = redis.call('LINDEX', pending, -n)
  if not id then return BACKLOG end
  local since, woken, bulk = unpack(redis.call('HMGET', key_of(id), 'pending_since', 'qlock_woken', 'qlock_bulk'))
  if not since or woken ~= since then return BACKLOG, since, id end
  return bulk == since and BULK or TURN, since, id
end

-- Finds where a task of a class belongs, by a doubling and then a binary search.
-- Returns how many tasks stay ahead of it, the id of the last of those, and the
-- pending_since of the first task behind it.
local function locate(class)
  local ahead, last, behind, since = 0, nil, nil, nil
  while behind ~= ahead + 1 do
    local n = behind and math.floor((ahead + behind) / 2) or 2 * ahead + 1
    local found, found_since, id = nth(n)
    if found <= class then
      ahead, last = n, id
    else
      behind, since = n, found_since
    end
  end
  return ahead, last, since
end

-- Marks the first task behind those woken for their turn as passed. If it already was, that task and
-- the next, up to n, go ahead of the n that are about to be woken.
local function interleave(n)
  local ahead = locate(TURN)
  for i = 1, n + 1 do
    local _, since, id = nth(ahead + i)
    if not id or redis.call('EXISTS', key_of(id)) == 0 then return end
    since = pending_since(id, since)
    local first_time = i == 1 and redis.call('HGET', key_of(id), 'qlock_passed') ~= since
    redis.call('HSET', key_of(id), 'qlock_passed', since)
    if first_time or i > n then return end
    redis.call('HSET', key_of(id), 'qlock_woken', since, 'qlock_bulk', '')
  end
end

local function push_front(ids)
  for from = 1, #ids, MAX_ARGS do
    redis.call('RPUSH', pending, unpack(ids, from, math.min(from + MAX_ARGS - 1, #ids)))
  end
end

-- Puts ids, of which the last goes first, behind the first `ahead` tasks. If one
-- of its commands is denied, that happens before the list has changed.
local function insert(ids, ahead, last)
  if ahead == 0 then return push_front(ids) end
  -- LINSERT searches from the back. If the backlog is long, it is cheaper to
  -- take the tasks ahead off the list and put them back.
  if (redis.call('LLEN', pending) - ahead) * #ids <= ahead * MOVE_COST then
    for _, id in ipairs(ids) do redis.call('LINSERT', pending, 'BEFORE', last, id) end
    return
  end
  local front = redis.call('LRANGE', pending, -ahead, -1)
  redis.call('LTRIM', pending, 0, -1) -- changes nothing, but fails if it is denied
  push_front(ids) -- likewise; the next line undoes it
  redis.call('LTRIM', pending, 0, -ahead - #ids - 1)
  push_front(ids)
  push_front(front)
end

-- Redis does not undo a script that fails. So each command that a move needs is
-- used once, to no effect, before the first task is moved.
local function move(tasks, class)
  if class == TURN then interleave(#tasks) end
  local ahead, last, since = locate(class)
  -- asynq reads a queue's latency from its front task alone. Taking the time of
  -- the task that they pass keeps the woken ones from lowering it.
  if not since then
    local time = redis.call('TIME')
    since = time[1] .. string.format('%06d', tonumber(time[2])) .. '000'
  end
  local ids, sets = {}, {}
  for i, task in ipairs(tasks) do
    ids[#tasks + 1 - i], sets[task.set] = task.id, true
    redis.call('HSET', task.key, 'qlock_lock', task.lock)
  end
  redis.call('ZREM', retry, '') -- no task has this id

  insert(ids, ahead, last)
  for _, task in ipairs(tasks) do
    redis.call('HSET', task.key, 'state', 'pending', 'pending_since', since,
      'qlock_woken', since, 'qlock_bulk', class == BULK and since or '', 'qlock_passed', '')
  end
  for set in pairs(sets) do redis.call('ZREM', set, unpack(ids)) end
end

local function has_type(key, want)
  local kind = redis.call('TYPE', key).ok
  return kind == want or kind == 'none'
end

local known_layout = has_type(retry, 'zset') and has_type(pending, 'list')
local verdicts, due, seen = {}, {{}, {}}, {}
for i = 1, #KEYS - 3 do
  local key, id, tag, lock, bulk = KEYS[i + 3], unpack(ARGV, 4 * i - 2, 4 * i + 1)
  local verdict, set = examine(key, id, tag)
  verdicts[i] = verdict
  if set and known_layout and not seen[id] and redis.call('ZSCORE', set, id) then
    seen[id] = true
    table.insert(due[bulk == '1' and BULK or TURN], {key = key, id = id, lock = lock, set = set})
  end
end
for class = TURN, BULK do
  if #due[class] > 0 then move(due[class], class) end
end
return verdicts
