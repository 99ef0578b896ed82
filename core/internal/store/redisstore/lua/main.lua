-- The paths for an uncontended lock, and the loop over the batch.

-- What each key holds: its text, false for a queue or nothing, nil if unknown.
local values = {}
for i, value in ipairs(call('MGET', unpack(KEYS))) do values[KEYS[i]] = value end

local function key_life(liveness)
  return format('%d', tonumber(liveness) / 1000 + LINGER_MS)
end

-- Requests in a batch mostly ask for the same terms, so those are parsed once.
local last_params, terms, ttl_text, life

local function take_free(key, id, params, value)
  local token = now_text
  if value then
    local previous = match(value, IDLE)
    if not previous then return end
    if previous + 0 >= now then token = format('%d', previous + 1) end
  end
  if params ~= last_params then
    local liveness
    terms, liveness, ttl_text = match(params, '^((%d+) (%d+) %d+ %d+ %S+ %S*)')
    last_params, life = params, key_life(liveness)
  end
  local held = '1 ' .. token .. ' ' .. now_text .. ' ' .. now_text .. ' ' .. id .. ' ' .. terms
  if value then
    call('SET', key, held, 'PX', life)
  elseif not call('SET', key, held, 'PX', life, 'NX') then
    return -- the key is a queue
  end
  values[key] = held
  return 'g ' .. token .. ' ' .. now_text .. ' ' .. ttl_text
end

local function renew_or_release_lone(key, verb, id, value)
  local token, granted, renewed, holder, own_terms, liveness, ttl = match(value, LONE_HOLDER)
  if holder ~= id or renewed + liveness <= now or (ttl ~= '0' and granted + ttl + OVERTIME <= now) then
    return
  end
  if verb == 'release' then
    values[key] = '1 ' .. token
    put(key, values[key], LINGER_MS)
    return 'z'
  end
  values[key] = '1 ' .. token .. ' ' .. granted .. ' ' .. now_text .. ' ' .. id .. ' ' .. own_terms
  put(key, values[key], key_life(liveness))
  return 'g ' .. token .. ' ' .. granted .. ' ' .. ttl
end

local apply_to_queue

local function apply(key, verb, id, params)
  local value, reply = values[key], nil
  if value == nil then value = call('MGET', key)[1] end
  if verb == 'acquire' then
    reply = not thaw and take_free(key, id, params, value)
  elseif value and (verb == 'release' or verb == 'renew') then
    reply = renew_or_release_lone(key, verb, id, value)
  end
  if reply then return reply end

  -- Defining the queue's functions costs more than the paths above do.
  apply_to_queue = apply_to_queue or load_queue()
  values[key] = nil
  return apply_to_queue(key, verb, id, params, value)
end

local replies = { now_text }
for i = 1, #KEYS do
  local ok, reply = pcall(apply, KEYS[i], ARGV[3 * i + 2], ARGV[3 * i + 3], ARGV[3 * i + 4])
  if not ok then
    values[KEYS[i]] = nil
    local message = type(reply) == 'table' and reply.err or tostring(reply)
    -- The driver drops its connection to a demoted primary only if it sees this.
    if string.find(message, 'READONLY', 1, true) then
      return redis.error_reply('READONLY the server is a replica')
    end
    if message == 'TRYAGAIN' then
      return redis.error_reply('TRYAGAIN the slot is moving, and RESTORE was refused')
    end
    reply = '!' .. message
  end
  replies[i + 1] = reply
end
return replies
