-- Keeps the order of tasks that are in no sequence yet. Go puts this file after copies.lua.
--
-- Only the active list has that order, and a task that is put back or requeued leaves it. So such a task gets
-- a rank. Once its name is known it enters that name's arrivals, where later tasks find it in any state.

local ARRIVALS_LIFETIME = 30 * 86400 -- in case no ordered middleware serves the queue any more

-- The set of the names that have arrivals is at their key, less the name.
local function names_of(arrivals, name) return string.sub(arrivals, 1, -#name - 1) end

local function forget_if_empty(arrivals, name)
  if redis.call('EXISTS', arrivals) == 0 then redis.call('SREM', names_of(arrivals, name), name) end
end

-- Returns the least number that a new rank must exceed.
local function last_rank(arrivals)
  local time = redis.call('TIME')
  return math.max(time[1] * 1000000 + time[2], redis.call('ZRANGE', arrivals, '-1', '-1', 'WITHSCORES')[2] or 0)
end

local function set_rank(id, rank)
  rank = string.format('%d', rank)
  redis.call('HSET', key_of(id), 'qlock_rank', rank)
  return rank
end

-- Returns the task's rank, which is after last unless it has one.
local function enter_arrivals(arrivals, name, id, last)
  local rank, former = unpack(redis.call('HMGET', key_of(id), 'qlock_rank', 'qlock_arrived'))
  rank = rank or set_rank(id, last + 1)
  if former and former ~= arrivals then redis.call('ZREM', former, id) end
  redis.call('ZADD', arrivals, rank, id)
  redis.call('SADD', names_of(arrivals, name), name)
  for _, key in ipairs({arrivals, names_of(arrivals, name)}) do redis.call('EXPIRE', key, ARRIVALS_LIFETIME) end
  redis.call('HSET', key_of(id), 'qlock_arrived', arrivals)
  return rank
end

-- For a task that has its entry in a sequence, or needs none.
local function unrank(arrivals, name, id)
  if redis.call('ZREM', arrivals, id) == 1 then forget_if_empty(arrivals, name) end
  redis.call('HDEL', key_of(id), 'qlock_rank', 'qlock_arrived')
  return ''
end

