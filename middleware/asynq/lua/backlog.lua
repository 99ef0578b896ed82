-- Reads the front of one queue, and parks tasks from there without a delivery.
--
-- KEYS   the pending list, the active list, the retry set
-- ARGV   the queue's key prefix, a verb, and its arguments

local pending, active, retry = KEYS[1], KEYS[2], KEYS[3]
local verbs = {}

-- A page of large tasks is cut short at this many bytes.
local MAX_BYTES = 4194304

-- peek takes a number of pending tasks. It gives "1" if more are pending, and then for the active
-- tasks and those: the message, pending_since ("" if it is active), and the name of its sequence.
--
-- With a name as well, it gives only the active tasks that have that sequence or may be about to join it.
function verbs.peek(n, name)
  local reply, bytes = {''}, 0
  local function add(ids, is_pending)
    for i = #ids, 1, -1 do
      local msg, since, woken, bulk, passed, sequence, success = unpack(redis.call('HMGET', key_of(ids[i]),
        'msg', 'pending_since', 'qlock_woken', 'qlock_bulk', 'qlock_passed', 'qlock_order', 'qlock_success'))
      since = msg and is_pending and pending_since(ids[i], since)
      local has_turn = since and woken == since and bulk ~= since and passed ~= since
      if msg and not has_turn and not success and not (name and sequence and sequence ~= name) then
        reply[#reply + 1], reply[#reply + 2], reply[#reply + 3] = msg, since or '', sequence or ''
        bytes = bytes + (since and #msg or 0)
        if bytes > MAX_BYTES then return true end
      end
    end
  end
  add(redis.call('LRANGE', active, 0, -1))
  if n ~= '0' and (add(redis.call('LRANGE', pending, -n, -1), true) or redis.call('LLEN', pending) > n + 0) then reply[1] = '1' end
  return reply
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
