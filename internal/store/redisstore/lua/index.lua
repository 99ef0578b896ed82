-- The operations that touch no lock: messages, and a namespace's index of the
-- locks that have parked jobs. The index is a sorted set of '1 <name>', scored
-- by when each is next due to be checked.
--
-- Reads:   the clock of prelude.lua; common.lua.
-- Defines: others, the operations by verb, with echo, relay, enlist, take_due and delist.

local others = {}
-- As store.IndexCrowd.
local CROWD = '32'

-- echo lets the client id test the way that its notifications take.
function others.echo(_, id) send(id, '1') end

-- relay: namespace message. The id is the client that parked the job.
function others.relay(_, id, params)
  local namespace, message = match(params, '^(%S+) (.*)$')
  if send(id, message) or publish('PUBLISH', '@' .. namespace, message) then return '-\nH' end
end

-- enlist: every keep
function others.enlist(index, name, params)
  local every, keep = match(params, '^(%d+) (%d+)$')
  local due = call('ZSCORE', index, '1 ' .. name)
  local life_ms = format('%d', math.max(call('PTTL', index), keep / 1000 + LINGER_MS))
  -- If PEXPIRE is denied, it must fail before ZADD makes a key that never expires.
  call('PEXPIRE', index, life_ms)
  -- A delist that is under way names the old time, so moving the entry voids it.
  call('ZADD', index, format('%d', due and math.min(now + every, due - 1) or now + every), '1 ' .. name)
  if not due then call('PEXPIRE', index, life_ms) end
end

-- take_due: every
function others.take_due(index, _, every)
  local lines = { '-' }
  call('ZREM', index, NO_MEMBER) -- lets the writes below through at maxmemory
  for _, member in ipairs(call('ZRANGEBYSCORE', index, '-inf', now_text, 'LIMIT', '0', BATCH)) do
    call('ZADD', index, format('%d', now + every), member)
    if sub(member, 1, 2) == '1 ' then lines[#lines + 1] = 'L' .. sub(member, 2) end
  end
  -- ZRANGE is in the least ACL, and ZCARD is not.
  if call('ZRANGE', index, CROWD, CROWD)[1] then lines[#lines + 1] = 'Z' end
  return table.concat(lines, '\n')
end

-- delist: due until
function others.delist(index, name, params)
  local due, till = match(params, '^(%d+) (%d+)$')
  local score = call('ZSCORE', index, '1 ' .. name)
  if not score or score + 0 ~= due + 0 then return end
  if till == '0' then call('ZREM', index, '1 ' .. name) else call('ZADD', index, till, '1 ' .. name) end
end
