-- The general path, which applies any operation to any lock.
--
-- Reads:   values of fastpath.lua; the files from write.lua to ops.lua; load_rare,
--          which script.go puts around rare_ops.lua and standby.lua.
-- Defines: apply.

-- read returns the string in the key, or false if it holds none.
local function read()
  local value = values[key]
  if value == nil then return call('MGET', key)[1] end
  return value
end

local function change(verb, id, params)
  if not ops[verb] then load_rare() end
  op = { verb = verb, id = id, lines = { '-' }, told = {}, holders = 0, waiters = 0, check_moved = false, held_until = 0 }
  local value = read()
  values[key] = nil -- the operation may change it
  if verb == 'clear' and discard_if_damaged(value) then value = false end
  open(value)
  if verb == 'inspect' then return ops.inspect(params) end
  if value then expand(value) end
  sweep()
  local reply = ops[verb](params)
  forget_idle_time()
  save()

  op.lines[1] = type(reply) == 'string' and reply or status(reply)
  if op.more then say('+') end
  if op.upcoming then say(op.upcoming) end
  if op.quiet then say(format('Q %d', next_check())) end
  for i = 1, op.listed and #op.listed or 0 do say('T ' .. status(op.listed[i])) end
  remind_first_waiter()
  for _, told in ipairs(op.told) do told.text = '1 ' .. now_text .. ' ' .. told[1].id .. '\n' .. status(told[1]) end
  commit()
  if not idle() then values[key] = false end
  -- Only now can nothing fail, so no client hears of a grant that is then undone.
  for _, told in ipairs(op.told) do send(told[2], told.text) end
  return table.concat(op.lines, '\n')
end

local function apply(verb, id, params)
  journal = nil
  local ok, reply = pcall(change, verb, id, params)
  if ok then return reply end
  undo()
  error(reply, 0)
end
