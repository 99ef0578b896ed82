-- Reads asynq's task message. Go puts this file in front of the other scripts.

local ERROR_FIELD, DEADLINE_FIELD = 7, 9

local function varint(s, at)
  local value, scale = 0, 1
  repeat
    local byte = string.byte(s, at)
    if not byte then return nil end
    value, scale, at = value + byte % 128 * scale, scale * 128, at + 1
  until byte < 128
  return value, at
end

-- Returns the last error in a task's protobuf message, and whether the task's
-- deadline has passed; or nil if it cannot read the message. A search of the
-- whole message for the error could be misled by the payload.
local function read_message(msg)
  local text, deadline, at = '', 0, 1
  while at <= #msg do
    local tag, value
    tag, at = varint(msg, at)
    if not tag then return nil end
    value, at = varint(msg, at)
    if not value then return nil end
    if tag % 8 == 2 then
      if tag == ERROR_FIELD * 8 + 2 then text = string.sub(msg, at, at + value - 1) end
      at = at + value
    elseif tag == DEADLINE_FIELD * 8 then
      deadline = value
    elseif tag % 8 ~= 0 then
      return nil
    end
  end
  if at ~= #msg + 1 then return nil end
  return text, deadline > 0 and deadline <= tonumber(redis.call('TIME')[1])
end

