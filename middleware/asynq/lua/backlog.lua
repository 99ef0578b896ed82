-- Reads the front of one queue, and parks tasks from there without a delivery.
--
-- KEYS   the pending list, the active list, the retry set, the scheduled set
-- ARGV   the queue's key prefix, a verb, and its arguments

local pending, active, retry, scheduled = unpack(KEYS)
local verbs = {}

-- A page of large tasks is cut short at this many bytes.
local MAX_BYTES = 4194304

-- The verbs that read tasks give "1" if more are pending, and then for each task, in the order of
-- delivery: its message, its pending_since ("" unless it is pending), and the name of its sequence.
local page, bytes = {''}, 0

-- Adds the tasks of a list whose sequences are wanted. Returns true if the page is full.
local function add(ids, state, is_wanted)
  for i = #ids, 1, -1 do
    local msg, since, woken, bulk, passed, sequence, success = unpack(redis.call('HMGET', key_of(ids[i]),
      'msg', 'pending_since', 'qlock_woken', 'qlock_bulk', 'qlock_passed', 'qlock_order', 'qlock_success'))
    since = msg and state == 'pending' and pending_since(ids[i], since)
    local has_turn = since and woken == since and bulk ~= since and passed ~= since
    if msg and not has_turn and not success and is_wanted(sequence) then
      page[#page + 1], page[#page + 2], page[#page + 3] = msg, since or '', sequence or ''
      bytes = bytes + (state == 'active' and 0 or #msg)
      if bytes > MAX_BYTES then return true end
    end
  end
end

local function add_front(n, is_wanted)
  add(redis.call('LRANGE', active, 0, -1), 'active', is_wanted)
  local is_full = add(redis.call('LRANGE', pending, -n, -1), 'pending', is_wanted)
  if is_full or redis.call('LLEN', pending) > n + 0 then page[1] = '1' end
end

-- front reads the active tasks and the next n.
function verbs.front(n)
  add_front(n, function() return true end)
  return page
end

-- unplaced is front for the tasks that are in no sequence. If no others are pending, it goes on with the
-- scheduled ones that are due, which asynq takes up to 5 s to notice.
function verbs.unplaced(n)
  local function is_wanted(sequence) return not sequence end
  add_front(n, is_wanted)
  if page[1] == '' then
    local due = math.min(redis.call('ZCOUNT', scheduled, '-inf', now()), n)
    add(due > 0 and redis.call('ZREVRANGE', scheduled, -due, -1) or {}, 'scheduled', is_wanted)
  end
  return page
end

-- park takes for each task: its id, the pending_since and the length of the message that were read,
-- the bytes to add to that message, and when it is due. It gives "1" for each that it has parked.
function verbs.park(...)
  local args, reply = {...}, {}
  -- Redis does not undo a script that fails, so each command is first used to no effect.
  redis.call('ZADD', retry, 'XX', '0', '')
  redis.call('HSET', prefix .. 'qlock:scratch', 'state', '')
  redis.call('DEL', prefix .. 'qlock:scratch')
  redis.call('LREM', prefix .. 'qlock:scratch', '-1', '')
  for i = 1, #args, 5 do
    local id, since, length, fields, due = unpack(args, i, i + 4)
    local key = key_of(id)
    local state, its_since, msg = unpack(redis.call('HMGET', key, 'state', 'pending_since', 'msg'))
    local unchanged = state == 'pending' and its_since == since and #msg == length + 0
    if unchanged then
      redis.call('ZADD', retry, due, id)
      redis.call('HSET', key, 'state', 'retry', 'msg', msg .. fields)
      redis.call('LREM', pending, '-1', id)
    end
    reply[#reply + 1] = unchanged and '1' or ''
  end
  return reply
end

return verbs[ARGV[2]](unpack(ARGV, 3))
