-- The second pass over the batch, for all that the first left over.

local function apply(op_key, verb, id, params)
  if not ops[verb] and not others[verb] then load_rare() end
  if others[verb] then return others[verb](op_key, id, params) or '-' end

  local value = values[op_key]
  if value == nil then value = call('MGET', op_key)[1] end
  values[op_key] = nil
  op = { verb = verb, id = id, lines = { '-' }, told = {}, holders = 0, waiters = 0, stirred = false }
  open(op_key, value)
  if verb == 'inspect' then return ops.inspect(params) end
  if value then expand() end
  if L.lone then
    L.arrivals = 1
    insert(L.lone)
  end
  sweep()
  local reply = ops[verb](params)
  save()

  op.lines[1] = type(reply) == 'string' and reply or status(reply)
  if op.more then say('+') end
  nudge()
  for _, told in ipairs(op.told) do
    send(told[2], '1 ' .. now_text .. ' ' .. told[1].id .. '\n' .. status(told[1]))
  end
  return table.concat(op.lines, '\n')
end

for i = 1, #KEYS do
  if not replies[i] then
    local ok, reply = pcall(apply, KEYS[i], ARGV[3 * i + 2], ARGV[3 * i + 3], ARGV[3 * i + 4])
    if not ok then
      local message = type(reply) == 'table' and reply.err or tostring(reply)
      -- The driver drops its connection to a demoted primary only if it sees this.
      if find_text(message, 'READONLY', 1, true) then
        return redis.error_reply('READONLY the server is a replica')
      end
      if message == 'TRYAGAIN' then
        return redis.error_reply('TRYAGAIN the slot is moving, and RESTORE was refused')
      end
      reply = '!' .. message
    end
    replies[i] = reply
  end
end
return replies
