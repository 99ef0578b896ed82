-- What the three ways to apply an operation share.
--
-- Reads:   the arguments of prelude.lua.
-- Defines: key, BATCH, IDLE, NO_MEMBER, call, zadd, publish, send.

-- The key of the current operation.
local key
local BATCH, IDLE = 64, '!idle'
-- A member that no sorted set has.
local NO_MEMBER = '~'

-- call runs a command. Its error names the command, as Redis's own may not.
local function call(command, ...)
  local reply = pcall_redis(command, ...)
  if type(reply) == 'table' and reply.err then error(reply.err .. ' (' .. command .. ')', 0) end
  return reply
end

local function zadd(members)
  local args = {}
  for i = 1, #members do args[2 * i - 1], args[2 * i] = '0', members[i] end
  call('ZADD', key, unpack(args))
end

-- publish reports whether anyone heard. An ACL may forbid it, and waiters then poll.
local function publish(command, channel, message)
  local listeners = pcall_redis(command, channel_prefix .. channel, message)
  return type(listeners) == 'number' and listeners > 0
end

-- send prefers the shard channel, since a PUBLISH travels to every node.
local function send(client, message)
  return shard_tag and shard_tag ~= '' and publish('SPUBLISH', client .. shard_tag, message) or publish('PUBLISH', client, message)
end
