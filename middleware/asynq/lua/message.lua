-- Reads and changes asynq's task message. Go puts this file in front of the other scripts.

-- The numbers of the message's fields.
local TYPE, PAYLOAD, ID, RETRY, RETRIED, ERROR, DEADLINE = 1, 2, 3, 5, 6, 7, 9
local UNIQUE_KEY, LAST_FAILED_AT, RETENTION, COMPLETED_AT = 10, 11, 12, 13

-- The texts of asynq.ErrLeaseExpired and jobdriver.RescueError.
local LEASE_EXPIRED, RESCUED = 'asynq: task lease expired', "qlock: the job's worker is gone"

local seconds
local function now()
  seconds = seconds or tonumber(redis.call('TIME')[1])
  return seconds
end

local function varint(s, at)
  local value, scale = 0, 1
  repeat
    local byte = string.byte(s, at)
    if not byte then return nil end
    value, scale, at = value + byte % 128 * scale, scale * 128, at + 1
  until byte < 128
  return value, at
end

-- Returns the tag of the field that starts at `at`, its number or its text's length, and where those end.
local function header(msg, at)
  local tag, value = string.byte(msg, at, at + 1)
  if value and tag < 128 and value < 128 then return tag, value, at + 2 end -- the usual case, with no further call
  tag, at = varint(msg, at)
  if tag then return tag, varint(msg, at) end
end

-- Returns the fields of a task's protobuf message by number, or nil if it cannot
-- read the message. A search of the whole for the error could be misled by the
-- payload, which is large, and so is left out unless it is asked for.
local function read_fields(msg, with_payload)
  local fields, at = {'', '', [RETRY] = 0, [RETRIED] = 0, [ERROR] = '', [DEADLINE] = 0, [COMPLETED_AT] = 0}, 1
  while at <= #msg do
    local tag, value
    tag, value, at = header(msg, at)
    if not value then return nil end
    local number = (tag - tag % 8) / 8
    if tag % 8 == 2 then
      if number ~= PAYLOAD or with_payload then fields[number] = string.sub(msg, at, at + value - 1) end
      at = at + value
    elseif tag % 8 == 0 then
      fields[number] = value
    else
      return nil
    end
  end
  return at == #msg + 1 and fields or nil
end

local function to_varint(value)
  if value < 128 then return string.char(value) end
  return string.char(value % 128 + 128) .. to_varint(math.floor(value / 128))
end

-- Returns a message that read_fields can read, with some fields replaced by texts or numbers.
local function write_fields(msg, changes)
  local parts, at = {}, 1
  while at <= #msg do
    local start, tag, value = at
    tag, value, at = header(msg, at)
    if tag % 8 == 2 then at = at + value end
    if not changes[math.floor(tag / 8)] then parts[#parts + 1] = string.sub(msg, start, at - 1) end
  end
  for number, value in pairs(changes) do
    local is_text = type(value) == 'string'
    parts[#parts + 1] = is_text and to_varint(number * 8 + 2) .. to_varint(#value) .. value or to_varint(number * 8) .. to_varint(value)
  end
  return table.concat(parts)
end

-- Returns a task's last error, whether its deadline has passed, and all its fields;
-- or nil if it cannot read the message.
local function read_message(msg)
  local fields = read_fields(msg)
  if not fields then return nil end
  return fields[ERROR], fields[DEADLINE] > 0 and fields[DEADLINE] <= now(), fields
end

-- Returns the tag of the put-back that an error text stands for, if any. Only the
-- first counts: a lock's name or an older error may hold another.
local function put_back_tag(text) return string.match(text, 'asynqlock%[[^%]]*%]') end

local ORDER_TAG = 'asynqlock[order]'

