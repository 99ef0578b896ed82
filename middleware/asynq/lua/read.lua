-- Reads one task, without sending its payload.
--
-- KEYS   the task's hash
-- ARGV   the queue's key prefix, the task's id, the text that starts a skipped task's result,
--        and "1" if the task is being delivered
-- Reply  its state ("" if it does not exist), its last error, the lock that it was last woken
--        for, "1" or "" for: past its deadline, skipped; then its sequence's name and key space

local id, skip_prefix, delivered = ARGV[2], ARGV[3], ARGV[4] == '1'

-- Returns the reply, and whether the task has a saved copy.
local function read()
  local state, msg, lock, result, sequence, space, saved =
    unpack(redis.call('HMGET', KEYS[1], 'state', 'msg', 'qlock_lock', 'result', 'qlock_order', 'qlock_space', 'qlock_saved'))
  local text, expired = read_message(msg or '')
  local skipped = result and string.sub(result, 1, #skip_prefix) == skip_prefix
  return {state or '', text or '', lock or '', expired and '1' or '', skipped and '1' or '', sequence or '', space or ''}, saved
end

-- Every delivery runs this script, and pays for each function that it defines. So the usual case ends
-- here, and only the others go on through copies.lua to read_copy.lua.
local reply, saved = read()
local missing = reply[1] == ''
if not missing and not (saved and delivered) then return reply end
