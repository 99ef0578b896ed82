-- Runs every command that the lock script needs, so that a gap in an ACL shows
-- before a contended lock meets it.
--
-- KEYS[1]  a scratch key
-- Reply: 1, or an error that names the command.

local key = KEYS[1]
for _, command in ipairs({
  { 'TIME' }, { 'MGET', key }, { 'PEXPIRE', key, 1000 }, { 'PTTL', key }, { 'DEL', key },
  { 'ZRANGE', key, 0, 1 }, { 'ZRANGEBYLEX', key, '-', '+' }, { 'ZLEXCOUNT', key, '-', '+' },
  { 'ZRANGEBYSCORE', key, 0, 1 }, { 'ZSCORE', key, 'a' }, { 'ZREM', key, 'a' },
  { 'ZADD', key, 0, 'a' }, { 'DEL', key }, { 'SET', key, 1, 'PX', 1 },
}) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    return redis.error_reply('ERR ' .. command[1] .. ': ' .. reply.err)
  end
end
return 1
