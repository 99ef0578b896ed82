-- Reads one task, without sending its payload.
--
-- KEYS   the task's hash
-- ARGV   the text that starts a skipped task's result
-- Reply  its state ("" if it does not exist), its last error, the lock that it
--        was last woken for, then "1" or "" for: past its deadline, skipped

local state, msg, lock, result = unpack(redis.call('HMGET', KEYS[1], 'state', 'msg', 'qlock_lock', 'result'))
local text, expired = read_message(msg or '')
local skipped = result and string.sub(result, 1, #ARGV[1]) == ARGV[1]
return {state or '', text or '', lock or '', expired and '1' or '', skipped and '1' or ''}
