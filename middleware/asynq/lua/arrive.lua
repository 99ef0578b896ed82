-- Has a task that is in no sequence enter its name's arrivals, gives ranks to those before it in the active
-- list, and finds the earlier ones that are in no sequence either.
--
-- KEYS   the active list, the name's arrivals
-- ARGV   the queue's key prefix, the task's id or "" for none, the name
-- Reply  "1" if there are more; then for each earlier task, in order: its id, its rank, and its message if
--        it is known to have the name

local active, arrivals = KEYS[1], KEYS[2]
local id, name = ARGV[2], ARGV[3]

local PAGE = 16

local state, sequence, rank = unpack(redis.call('HMGET', key_of(id), 'state', 'qlock_order', 'qlock_rank'))
if id ~= '' and (not state or sequence == name and not rank) then return {''} end

local earlier, ids, is_before, last = {}, redis.call('LRANGE', active, 0, -1), not rank, last_rank(arrivals)
for i = #ids, 1, -1 do
  local its_state, its_sequence, its_rank, arrived, success =
    unpack(redis.call('HMGET', key_of(ids[i]), 'state', 'qlock_order', 'qlock_rank', 'qlock_arrived', 'qlock_success'))
  if ids[i] == id then
    is_before = false
  elseif its_state and not its_sequence and not arrived and not success and (its_rank or is_before) then
    its_rank = its_rank or set_rank(ids[i], last + 1)
    earlier[#earlier + 1] = {ids[i], its_rank}
  end
  last = math.max(last, its_rank or 0)
end
if id ~= '' then rank = enter_arrivals(arrivals, name, id, last) end

local page = redis.call('ZRANGEBYSCORE', arrivals, '-inf', rank and '(' .. rank or '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
for i = 1, #page, 2 do
  resolve_copy(page[i])
  local its_rank = redis.call('HGET', key_of(page[i]), 'qlock_rank')
  if its_rank and its_rank + 0 == page[i + 1] + 0 then
    earlier[#earlier + 1] = {page[i], its_rank, true}
  else
    redis.call('ZREM', arrivals, page[i])
  end
end
if id == '' then forget_if_empty(arrivals, name) end

local more = #page == 2 * PAGE
local reply, bound = {more and '1' or ''}, tonumber(more and page[#page] or rank or last)
table.sort(earlier, function(a, b) return a[2] + 0 < b[2] + 0 end)
for _, task in ipairs(earlier) do
  if task[2] + 0 > bound then break end
  reply[#reply + 1], reply[#reply + 2], reply[#reply + 3] = task[1], task[2], task[3] and redis.call('HGET', key_of(task[1]), 'msg') or ''
end
return reply
