-- The steps with which a task joins a sequence. In a cluster the task and the
-- sequence are in different slots, so each step can be a call of its own.
--
-- A task's place counts only while the ticket in its hash is that of its entry in
-- the sequence. Ids are used again, and a ticket is not. So a step that comes late,
-- or a crash between two, leaves at worst an entry that is found to be gone.
--
-- KEYS   for mark, unrank and defer: the task's hash, the pending list, the scheduled set, the name's arrivals;
--        then for append: the sequence, the set of all names, that of waiting names, the hash of key spaces
-- ARGV   the queue's key prefix, the step, the name, a ticket, the rest of the entry, the task's id, "1" to
--        halt on failure, the digest of a producer's task, the fallback delay or "" not to defer the task,
--        when it is due and its delay, the namespace and its key space, "1" if the task comes from the
--        front of its queue, where it may have got a rank
-- Reply  mark: the task's ticket, "missing", "over" or "succeeded"
--        append: "first" or "behind"; all: one of those that is no ticket

local step, name, ticket, entry, id, halt, digest, fallback, due, namespace, space = unpack(ARGV, 2, 12)
local at_front = ARGV[13] == '1'
local task, pending, scheduled, arrivals = unpack(KEYS)
local sequence, all_names, waiting_names, spaces = unpack(KEYS, math.max(#KEYS - 3, 1))

-- Reports whether a success is of the task as asynq now delivers it. If asynq has
-- completed the task since, this delivery is an operator's retry. Within one second
-- the time of completion is the same, and only a failure since rules that out.
local function stands(success)
  local fields = read_fields(redis.call('HGET', task, 'msg'))
  local completed, retried = string.match(success, '^(%d+) (%d+)$')
  return fields[COMPLETED_AT] == 0 or fields[COMPLETED_AT] == tonumber(completed) and fields[RETRIED] ~= tonumber(retried)
end

local function is_the_producers()
  local fields = read_fields(redis.call('HGET', task, 'msg'), true)
  return redis.sha1hex(fields[TYPE] .. fields[PAYLOAD]) == digest
end

-- Gives the task a ticket for the name, unless it has one.
local function mark()
  if digest ~= '' and at_front then resolve_copy(id) end
  local state, its_name, its_ticket, success, its_halt, token =
    unpack(redis.call('HMGET', task, 'state', 'qlock_order', 'qlock_ticket', 'qlock_success', 'qlock_halt', 'qlock_copy'))
  if not state then return 'missing' end
  if digest ~= '' then
    -- A worker may have got to the task first, and its id may even be another's by now.
    if success or state == 'archived' or state == 'completed' then return 'over' end
    if its_ticket and its_name == name then return its_ticket, state end
    if its_ticket and not is_the_producers() then return 'over' end
  elseif state == 'completed' then -- by another delivery
    return 'succeeded'
  elseif success then
    if stands(success) then return 'succeeded' end
    redis.call('HDEL', task, 'qlock_success')
  end
  local hashes, is_new = {task}, not its_ticket or its_name ~= name
  if not is_new then
    ticket, halt = its_ticket, halt == '1' and its_halt == 'halted' and its_halt or halt
  elseif token and not its_ticket and redis.call('EXISTS', copy_of(token)) == 1 then -- asynq is about to revoke it
    ticket, hashes[2] = token, copy_of(token)
  end
  for _, hash in ipairs(hashes) do
    if is_new then redis.call('HSET', hash, 'qlock_due', due) end
    redis.call('HSET', hash, 'qlock_order', name, 'qlock_space', space, 'qlock_ticket', ticket, 'qlock_halt', halt)
  end
  -- Its entry takes another call, which may fail.
  if is_new and step == 'mark' and at_front then enter_arrivals(arrivals, name, id, last_rank(arrivals)) end
  return ticket, state
end

-- Adds the entry to the back, unless the sequence has it. Its score is the time, so that entries
-- keep their order when they move to another sequence.
local function append()
  local member = '1 ' .. ticket .. ' ' .. entry
  local last, time = redis.call('ZRANGE', sequence, '-1', '-1', 'WITHSCORES'), redis.call('TIME')
  local score = string.format('%d', math.max(time[1] * 1000000 + time[2], (last[2] or 0) + 1))
  if not last[1] then
    redis.call('HSETNX', spaces, namespace, space) -- in case Redis has lost its data
    redis.call('ZADD', all_names, '0', name)
    redis.call('ZADD', sequence, score, member)
    return 'first'
  end
  if redis.call('ZADD', sequence, 'NX', score, member) == 0 and redis.call('ZRANK', sequence, member) == 0 then
    return 'first'
  end
  redis.call('ZADD', waiting_names, '0', name)
  return 'behind'
end

-- Keeps asynq from delivering the task, and notes the time that it had.
local function defer(state)
  local own_time = '0'
  if state == 'scheduled' then
    own_time = redis.call('HGET', task, 'qlock_deferred') or redis.call('ZSCORE', scheduled, id)
  elseif state ~= 'pending' or redis.call('LREM', pending, at_front and '-1' or '1', id) == 0 then
    return
  end
  redis.call('ZADD', scheduled, own_time == '0' and fallback or math.max(fallback, own_time), id)
  redis.call('HSET', task, 'state', 'scheduled', 'qlock_deferred', own_time)
end

if step == 'append' then return append() end
if step == 'unrank' then return unrank(arrivals, name, id) end
if step == 'defer' then
  local state, its_ticket = unpack(redis.call('HMGET', task, 'state', 'qlock_ticket'))
  if its_ticket == ticket then defer(state) end
  return 'behind'
end
local marked, state = mark()
if not state then unrank(arrivals, name, id) end
if step == 'mark' or not state then return marked end
ticket = marked
local place = append()
if at_front then unrank(arrivals, name, id) end
if place == 'behind' and fallback ~= '' then defer(state) end
return place
