-- Records the order of a task that is in no sequence, and finds the earlier ones that are in none.
--
-- Only the active list has that order, and a task that is put back or requeued leaves it. So a task that
-- arrives at the middleware gives a rank to itself and to those before it there. It also enters its name's
-- arrivals, where later tasks find it in any state. join.lua removes both.
--
-- KEYS   the active list, the name's arrivals
-- ARGV   the queue's key prefix, the task's id or "" for none, the name, "1" in a cluster
-- Reply  "1" if there are more; then for each earlier task, in order: its message, its rank, and "1" if it
--        is known to have the name

local active, arrivals = KEYS[1], KEYS[2]
local id, name, slotted = ARGV[2], ARGV[3], ARGV[4] == '1'

local PAGE = 16
local LIFETIME = 30 * 86400 -- of arrivals whose tasks were all deleted

local state, sequence, rank, former = unpack(redis.call('HMGET', key_of(id), 'state', 'qlock_order', 'qlock_rank', 'qlock_arrived'))
if id ~= '' and (not state or sequence == name and not rank) then return {''} end

local time = redis.call('TIME')
local last = math.max(time[1] * 1000000 + time[2], redis.call('ZRANGE', arrivals, '-1', '-1', 'WITHSCORES')[2] or 0)
local function give_rank(task)
  last = last + 1
  local given = string.format('%d', last)
  redis.call('HSET', key_of(task), 'qlock_rank', given)
  return given
end

local earlier, ids, is_before = {}, redis.call('LRANGE', active, 0, -1), not rank
for i = #ids, 1, -1 do
  local its_state, its_sequence, its_rank, arrived, success =
    unpack(redis.call('HMGET', key_of(ids[i]), 'state', 'qlock_order', 'qlock_rank', 'qlock_arrived', 'qlock_success'))
  last = math.max(last, its_rank or 0)
  if ids[i] == id then
    is_before = false
  elseif its_sequence then
    -- In a cluster, a task that has the name may still lack its entry.
    if slotted and its_sequence == name then earlier[#earlier + 1] = {ids[i], '0', '1'} end
  elseif its_state and not arrived and not success and (its_rank or is_before) then
    earlier[#earlier + 1] = {ids[i], its_rank or give_rank(ids[i]), ''}
  end
end

if id ~= '' then
  rank = rank or give_rank(id)
  if former and former ~= arrivals then redis.call('ZREM', former, id) end
  redis.call('ZADD', arrivals, rank, id)
  redis.call('EXPIRE', arrivals, LIFETIME)
  redis.call('HSET', key_of(id), 'qlock_arrived', arrivals)
end

local page = redis.call('ZRANGEBYSCORE', arrivals, '-inf', rank and '(' .. rank or '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
for i = 1, #page, 2 do
  resolve_copy(page[i])
  local its_rank = redis.call('HGET', key_of(page[i]), 'qlock_rank')
  if its_rank and its_rank + 0 == page[i + 1] + 0 then
    earlier[#earlier + 1] = {page[i], its_rank, '1'}
  else
    redis.call('ZREM', arrivals, page[i])
  end
end

local more = #page == 2 * PAGE
local reply, bound = {more and '1' or ''}, tonumber(more and page[#page] or rank or last)
table.sort(earlier, function(a, b) return a[2] + 0 < b[2] + 0 end)
for _, task in ipairs(earlier) do
  if task[2] + 0 > bound then break end
  reply[#reply + 1], reply[#reply + 2], reply[#reply + 3] = redis.call('HGET', key_of(task[1]), 'msg'), task[2], task[3]
end
return reply
