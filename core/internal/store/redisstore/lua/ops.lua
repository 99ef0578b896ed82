-- The operations on a lock: store/op.go says what each does. Parameters are
-- separated by spaces, times are in microseconds, and a flag is 0 or 1. Each
-- returns the request to report on, or else the first line of its reply.

local ops = {}

local function place_id(job) return '@' .. job end

-- parked_by_op returns the place of a job if the operation's request parked it.
local function parked_by_op(job)
  local r = job ~= '' and find(place_id(job))
  return r and r.secret == op.id and r
end

local function remember(id, state)
  local r = new_request(id, state, MEMORY)
  insert(r)
  return r
end

local function renew(r)
  if r and not remembered(r) then
    r.renewed = now
    touch(r)
  end
  settle()
  return r
end

local function list(r) say('E ' .. sub(encode(r), 2)) end

local function census()
  say(format('C %d %d %d %d ', L.h, L.w, L.k + L.p + L.o, L.reserved) .. L.previous)
end

-- turn_away removes the waiter r and says what stood in its way.
local function turn_away(r, state)
  local reply = format('%s %d', state, ahead_of(r))
  if L.h > 0 then list(earliest('h')) end
  leave(r)
  settle()
  return reply
end

-- shuffle is one step of Fisher-Yates. It never moves a request that asked
-- for arrival order.
local function shuffle(r, random)
  r.mark = 's'
  local class = sub(r.place, 1, 3)
  local n = before('w', r.place) - before('w', class) + 1
  local at = call('ZLEXCOUNT', key, '-', '(w' .. class) + random % n
  local other = load(match(call('ZRANGE', key, at, at)[1], ' (.*)'))
  if other == r or other.mark ~= 's' then return end
  remove(r)
  remove(other)
  r.place, other.place = other.place, r.place
  insert(r)
  insert(other)
  settle()
end

-- acquire: liveness ttl weight limit client about class try room shuffle job
function ops.acquire(params)
  local replayed = find(op.id)
  if replayed then return renew(replayed) end
  local r, rest = with_terms(op.id, params)
  local class, try, room, random, job = match(rest, '^ (%d+) (%d) (%d+) (%d+) (%S*)$')
  if parked_by_op(job) then -- a copy that arrived after its own park
    settle()
    return 'p'
  end
  local place = job ~= '' and find(place_id(job))
  if place then
    leave(place)
    r.place, r.since, r.mark = place.place, place.since, place.mark == 'i' and 'i' or '-'
  else
    L.arrivals = L.arrivals + 1
    r.place = format('%03d%012d', try == '1' and 200 or class + 0, L.arrivals)
  end
  insert(r)
  settle()

  if r.state == 'w' and not place then
    if try == '1' then return turn_away(r, 'b') end
    if room ~= '0' and L.w + L.k + L.p + L.o >= room + 0 then return turn_away(r, 'f') end
    if random ~= '0' then shuffle(r, random + 0) end
  end
  return r
end

function ops.renew() return renew(find(op.id)) end

-- release: ahead
function ops.release(params)
  local r, reply = find(op.id), '-'
  if r and remembered(r) then
    reply = r.state
  elseif r and r.state == 'h' then
    leave(r)
    local held = max(now - r.granted, 1)
    L.hold, reply = floor((3 * (L.hold == 0 and held or L.hold) + held) / 4), 'z'
  elseif r then
    reply = turn_away(r, 'z')
  end
  if op.verb == 'withdraw' and not load(op.id) then remember(op.id, 'z') end
  settle(params + 0)
  return reply
end

-- withdraw is a release that also bars a late acquire.
ops.withdraw = ops.release

-- amend: ttl reentries lead client secret
function ops.amend(params)
  local ttl, reentries, lead, client, secret = match(params, '^(%d+) (%d+) (%d) (%S*) (%S*)$')
  local r = find(op.id)
  if r and r.state == 'h' then
    if r.ttl ~= 0 and ttl + 0 > r.ttl then r.extensions = r.extensions + 1 end
    r.ttl, r.reentries = max(r.ttl, ttl + 0), max(r.reentries, reentries + 0)
    if lead == '1' then r.mark = 'l' end
    if secret ~= '' then r.secret = secret end
    touch(r)
    op.stirred = true
    if r.client ~= client then tell(r) end
  end
  settle()
  return r
end

-- resume: client secret
function ops.resume(params)
  local client, secret = match(params, '^(%S+) (%S*)$')
  local r = find(op.id)
  if not r or r.state ~= 'h' or r.secret == '' or r.secret ~= secret then return renew(nil) end
  r.client = client
  return renew(r)
end

-- park: keep grace at_turn job
function ops.park(params)
  local keep, grace, at_turn, job = match(params, '^(%d+) (%d+) (%d) (%S+)$')
  local r = find(op.id)
  if r and r.state == 'w' then
    local old = find(place_id(job))
    if old then leave(old) end
    leave(r)
    r.id, r.state, r.renewed, r.liveness, r.ttl = place_id(job), 'p', now, keep + 0, grace + 0
    r.secret, r.mark = op.id, at_turn == '1' and 't' or '-'
    insert(r)
  end
  if not parked_by_op(job) then return renew(r) end -- granted or gone in the meantime
  settle()
  return 'p'
end

-- drop: job
function ops.drop(job)
  local r = parked_by_op(job)
  if r then leave(r) end
  settle()
end

-- tend: ahead
function ops.tend(params)
  settle(params + 0)
  say(format('N %d %d 0', op.holders, op.waiters))
  census()
end

local function expel(r)
  if r.state ~= 'h' and r.state ~= 'w' then
    wake(r, 'k') -- the job is not lost: it comes back and lines up anew
    leave(r)
    return
  end
  leave(r)
  if r.mark == 'l' then L.previous = '' end -- it may not have heard yet, so its successor must take care
  tell(remember(r.id, 'x'), r.client)
end

-- evict: line token
function ops.evict(params)
  -- A replay must not evict the successor, so the outcome is remembered.
  local memo = find(op.id)
  if not memo then
    local line, bound = match(params, '^(%d) (%d+)$')
    bound = bound == '0' and L.token or bound + 0
    local victims, n = line == '1' and in_line('', BATCH) or {}, { holders = 0, waiters = 0 }
    for _, r in ipairs(in_state('h', '', BATCH - #victims)) do victims[#victims + 1] = r end
    for _, r in ipairs(victims) do
      if r.token <= bound then
        tally(n, r)
        expel(r)
      end
    end
    memo = remember(op.id, 'z')
    memo.token, memo.extensions, memo.reentries = bound, n.holders, n.waiters
  end
  settle()
  say(format('N %d %d %d', memo.extensions, memo.reentries, memo.token))
end

-- inspect: line count after
local function inspect(params)
  local line, count, after = match(params, '^(%d) (%d+) (%d*)$')
  local found, lone = {}, L.lone
  if lone then
    L.h = 1
    if op.id == lone.id or (op.id == '' and line == '0' and count ~= '0' and after < lone.place) then
      found = { lone }
    end
  elseif op.id ~= '' then
    local r = load(op.id)
    if r and not remembered(r) then found = { r } end
  else
    found = line == '1' and in_line(after, count + 0) or in_state('h', after, count + 0)
  end
  for _, r in ipairs(found) do list(r) end
  census()
  return table.concat(op.lines, '\n')
end

local function apply_to_lock(lock_key, verb, id, params, value)
  op = { verb = verb, id = id, lines = { '-' }, told = {}, holders = 0, waiters = 0 }
  open(lock_key, value)
  if verb == 'inspect' then return inspect(params) end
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
