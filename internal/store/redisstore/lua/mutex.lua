-- Short paths for the common operations on a contended mutex: a join, a refusal, a
-- park, a parked job's return, and a hand-off. They give what the general path would,
-- but keep fields as text and write only the members that change. lock.lua describes
-- those. Whenever a case is not the plain one they return nil, having changed nothing.
--
-- They apply only in format 1, while nothing has expired and no job is passed over, and only if the
-- lock is held with the weight and limit 1, or reserved for a parked job. Then nothing
-- can be granted except by a release, or to a request at the very front. A request with a group
-- is left to rounds.lua.
--
-- Reads:   prelude.lua; values and out_of_memory of fastpath.lua; common.lua.
-- Defines: apply.

local HEADER = '^#1 (%d+) (%d+) (%d+ %d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) 0 (.*)'
local TERMS = '^(%d+) (%d+) (%d+ (%d+)) (%S+) ((%S*) %S*)\n%d+ (%d+) (%d) (%d+) (%d+)$'
-- The weight and limit of a mutex's holder, and of no holders.
local HELD, FREE = '1 1', '0 9999999999999'

-- The header's fields, and the set's first members: the header and three deadlines.
local token, arrivals, load, reserved, hold, horizon, size, w, k, p, previous, top
-- The members to add and to remove, the earliest new deadline, and whether the
-- horizon has moved.
local added, removed, soonest, extended
local may_write

local function has_group(text) return find_text(text, '&g=', 1, true) end

local function record_of(id) return call('ZRANGEBYLEX', key, '[r' .. id .. ' ', '(r' .. id .. '!')[1] end

local function first_in(state, n) return call('ZRANGEBYLEX', key, '(' .. state, '(' .. state .. '~', 'LIMIT', '0', n) end

-- before counts the stored members of a state, of which there are n, ahead of a place.
local function before(state, n, place) return n == 0 and 0 or call('ZLEXCOUNT', key, '[' .. state, '(' .. state .. place) end

local function swap(old, new) removed[#removed + 1], added[#added + 1] = old, new end

local function deadline_member(at, id) return format('d%016d%s', at, id) end

local function new_deadline(at, id)
  if at > horizon then horizon, extended = at, true end
  if not soonest or at < soonest then soonest = at end
  return deadline_member(at, id)
end

local function next_check()
  local at = soonest
  for i = 2, 4 do
    local member = top[i]
    if not member or sub(member, 1, 1) ~= 'd' then break end
    if not removed[member] then
      at = math.min(at or math.huge, sub(member, 2, 17) + 0)
      break
    end
  end
  return reserved ~= '0' and math.min(at, reserved + 0) or at
end

-- drop_deadline may be called twice for one operation, since next_check looks at three.
local function drop_deadline(member) removed[#removed + 1], removed[member] = member, true end

-- reminder returns the notification that remind_first_waiter would send, and its client.
-- It reads the lock as it was before the waiter gone left, and before the jobs at a
-- place changed in number by step.
local function reminder(gone, changed, step)
  local at = w > 0 and next_check()
  if not at or (at - now) * 2 >= horizon - now then return end
  local waiters = first_in('w', '2')
  local id = sub(waiters[1], 18)
  if id == gone then id = sub(waiters[2], 18) end
  local place, renewed, liveness, since, mark, client =
    match(record_of(id), '^%S+ w (%d+) (%d+) (%d+) (%d+) %d+ %d+ %d+ %d+ %d+ %d+ %d+ (.) (%S+)')
  if (at - renewed) * 2 >= liveness + 0 then return end
  local ahead = k + p == 0 and 0 or before('k', 1, place) + before('p', 1, place) + (changed and changed < place and step or 0)
  return format('1 %s %s\nw %s %s %d %d 1 %d %d', now_text, id, since, hold, p, ahead, mark == 'i' and 1 or 0, at), client
end

-- commit writes the changes. Of its commands, only the last two change the members,
-- and the last is known to be allowed.
local function commit()
  swap(top[1], format('#1 %s %s %s %s %s %d %d %s %d %d %d 0 ',
    token, arrivals, load, reserved, hold, horizon, size, load == HELD and '1' or '0', w, k, p) .. previous)
  may_write = may_write or call('ZREM', key, NO_MEMBER) -- it also lets the rest through at maxmemory
  if extended then call('PEXPIRE', key, format('%d', (horizon - now) / 1000 + LINGER_MS)) end
  zadd(added)
  call('ZREM', key, unpack(removed))
end

-- grant adds a holder, and returns its deadline. The rest of its record starts at its mark.
local function grant(id, renewed, liveness, since, ttl, rest)
  token = token < now_text and #token == #now_text and now_text or format('%d', math.max(token + 1, now))
  local place = '0000000000001' .. token
  load, reserved = HELD, '0'
  added[#added + 1] = 'h' .. place .. ' ' .. id
  added[#added + 1] = 'r' .. id .. ' h ' .. place .. ' ' .. renewed .. ' ' .. liveness .. ' ' .. since .. ' ' ..
    now_text .. ' ' .. token .. ' ' .. ttl .. ' 1 1 0 0 ' .. rest
  return ttl == '0' and renewed + liveness or math.min(renewed + liveness, now + ttl + OVERTIME)
end

local function held_status(since, ttl) return format('h %s %s %d %s %s %s', since, hold, p, token, now_text, ttl) end

-- refuse_beside_string answers a try at a lock whose one holder is in a string.
local function refuse_beside_string(value, id, params)
  local its_token, granted, renewed, holder, liveness, ttl, client, rest =
    match(value, '^1 (%d+) (%d+) (%d+) (%S+) (%d+) (%d+) 1 1 (%S+) (.*)')
  if not holder or holder == id or not match(params, '^%S+ %S+ %S+ %S+ %S+  %S*\n%d+ %d+ 1 ') then return end
  if renewed + liveness <= now or ttl ~= '0' and granted + ttl + OVERTIME <= now then return end
  return 'b 0\nB ' .. holder .. ' h 0000000000001' .. its_token .. ' ' .. renewed .. ' ' .. liveness .. ' ' .. granted .. ' ' ..
    granted .. ' ' .. its_token .. ' ' .. ttl .. ' 1 1 0 0 - ' .. client .. '  ' .. rest
end

local paths = {}

function paths.acquire(id, params)
  local liveness, ttl, share, limit, client, job_and_about, job, class, try, room, random = match(params, TERMS)
  if random ~= '0' or out_of_memory or has_group(params) or record_of(id) then return end
  local parked = job ~= '' and record_of('@' .. job)
  local place, since, mark, state, renewed, keep, secret
  if parked then
    state, place, renewed, keep, since, mark, secret =
      match(parked, '^%S+ (.) (%d+) (%d+) (%d+) (%d+) %d+ %d+ %d+ %d+ %d+ %d+ %d+ (.) %S* (%S*)')
    if secret == id or limit ~= '1' or has_group(parked) then return end
    mark = mark == 'i' and mark or '-'
  else
    arrivals = format('%d', arrivals + 1)
    place, since, mark = format('%03d%012d', try == '1' and 200 or class, arrivals), now_text, '-'
  end
  local has_tombstones = size > w + k + p + (load == HELD and 1 or 0)
  if job ~= '' and has_tombstones and (load == FREE or state ~= 'k') and record_of(IDLE) then return end -- see idle.lua
  local live, jobs = before('w', w, place), before('k', k, place) + before('p', p, place)
  local granted = load == FREE and live + jobs == 0
  if load == FREE and (live > 0 or granted and limit ~= '1') then return end

  if not parked and not granted and (try == '1' or room ~= '0' and w + k + p + 1 >= room + 0) then
    if try ~= '1' and job ~= '' then return end
    local reply = format('%s %d', try == '1' and 'b' or 'f', live + jobs)
    return load == FREE and reply or reply .. '\nB ' .. sub(record_of(sub(first_in('h', '1')[1], 32)), 2)
  end
  if parked then
    removed[1], removed[2] = parked, state .. place .. ' @' .. job
    drop_deadline(deadline_member(renewed + keep, '@' .. job))
  else
    size = size + 1
  end
  local rest, reply = mark .. ' ' .. client .. '  ' .. job_and_about, nil
  local at = granted and grant(id, now_text, liveness, since, ttl, rest) or now + liveness
  added[#added + 1] = new_deadline(at, id)
  if state == 'k' then k = k - 1 elseif state == 'p' then p = p - 1 end

  -- A newcomer that waits moves no check, and the first waiter's reply is its reminder.
  local message, whom
  if granted or parked and live > 0 then message, whom = reminder(nil, parked and place, -1) end
  if granted then
    reply = held_status(since, ttl)
  else
    w = w + 1
    added[#added + 1] = 'w' .. place .. ' ' .. id
    added[#added + 1] = 'r' .. id .. ' w ' .. place .. ' ' .. now_text .. ' ' .. liveness .. ' ' .. since .. ' 0 0 ' ..
      ttl .. ' ' .. share .. ' 0 0 ' .. rest
    reply = format('w %s %s %d %d %s %s %d', since, hold, p, live + jobs, live == 0 and '1' or '0', mark == 'i' and '1' or '0', next_check())
  end
  commit()
  if message then send(whom, message) end
  return job == '' and reply or reply .. '\nP ' .. place
end

function paths.park(id, params)
  local keep, grace, at_turn, job = match(params, '^(%d+) (%d+) (%d) (%S+)$')
  local waiter = record_of(id)
  local place, renewed, liveness, since, share, client, rest =
    match(waiter or '', '^%S+ w (%d+) (%d+) (%d+) (%d+) 0 0 %d+ (%d+ %d+) 0 0 . (%S+)  (.*)')
  if not place or has_group(rest) or record_of('@' .. job) then return end
  if load == FREE and (before('w', w, place) > 0 or before('k', k, place) + before('p', p, place) == 0) then return end

  swap(waiter, 'r@' .. job .. ' p ' .. place .. ' ' .. now_text .. ' ' .. keep .. ' ' .. since .. ' 0 0 ' .. grace .. ' ' ..
    share .. ' 0 0 ' .. (at_turn == '1' and 't ' or '- ') .. client .. ' ' .. id .. ' ' .. rest)
  swap('w' .. place .. ' ' .. id, 'p' .. place .. ' @' .. job)
  drop_deadline(deadline_member(renewed + liveness, id))
  added[#added + 1] = new_deadline(now + keep, '@' .. job)
  w, p = w - 1, p + 1
  local message, whom = reminder(id, place, 1)
  commit()
  if message then send(whom, message) end
  return 'p'
end

-- wake is that of wake.lua, for the job that a member of the line names. It returns the
-- line for the reply and the job's grace and share, or nothing if an early wake is barred.
local function wake(member, early)
  local id = sub(member, 18)
  local record = record_of(id)
  local state, middle, since, woken_at, grace, share, mark, client, marker, rest =
    match(record, '^%S+ (.)( %d+ %d+ %d+ )(%d+) (%d+) 0 (%d+) (%d+ %d+) 0 0 (.) (%S+) (%S+)(.*)')
  if early and mark == 't' then return end
  if state == 'k' and (now - woken_at) * 2 < grace + 0 then return '', grace, share end
  swap(record, 'r' .. id .. ' k' .. middle .. since .. ' ' .. now_text .. ' 0 ' .. grace .. ' ' .. share .. ' 0 0 ' ..
    (early and 'i' or mark) .. ' ' .. client .. ' ' .. marker .. rest)
  if state == 'p' then
    swap(member, 'k' .. sub(member, 2))
    k, p = k + 1, p - 1
  end
  return '\nK ' .. since .. ' ' .. sub(id, 2) .. ' ' .. marker .. ' ' .. client, grace, share
end

local function earlier(a, b) return a and (not b or sub(a, 2, 16) < sub(b, 2, 16)) and a or b end

function paths.release(id, ahead)
  ahead = ahead + 0
  if load == FREE or w + k + p == 0 or ahead >= BATCH then return end
  local holder = record_of(id)
  local place, renewed, liveness, granted, ttl =
    match(holder or '', '^%S+ h (%d+) (%d+) (%d+) %d+ (%d+) %d+ (%d+) 1 1 %d+ %d+ [^l] %S+  ')
  if not place then return end
  removed[1], removed[2], size = holder, 'h' .. place .. ' ' .. id, size - 1
  drop_deadline(deadline_member(ttl == '0' and renewed + liveness or math.min(renewed + liveness, granted + ttl + OVERTIME), id))
  local held = math.max(now - granted, 1)
  hold = format('%d', (3 * (hold == '0' and held or hold) + held) / 4)

  local stored_w, stored_k = w, k
  local sleeping = p > 0 and first_in('p', ahead + 1) or {}
  local head = earlier(w > 0 and first_in('w', '1')[1], earlier(k > 0 and first_in('k', '1')[1], sleeping[1]))
  local reply, next_id, since, client = 'z', nil, nil, nil
  if sub(head, 1, 1) == 'w' then
    next_id = sub(head, 18)
    local waiter, rest = record_of(next_id), nil
    renewed, liveness, since, ttl, rest, client = match(waiter, '^%S+ w %d+ (%d+) (%d+) (%d+) 0 0 (%d+) 1 1 0 0 (. (%S+).*)')
    if not rest or has_group(rest) then return end
    removed[#removed + 1], removed[#removed + 2], w = waiter, head, w - 1
    local at = grant(next_id, renewed, liveness, since, ttl, rest)
    if at ~= renewed + liveness then
      drop_deadline(deadline_member(renewed + liveness, next_id))
      added[#added + 1] = new_deadline(at, next_id)
    end
  else
    local line, grace, share = wake(head)
    if share ~= HELD then return end
    reply, load, reserved = reply .. line, FREE, format('%d', now + grace)
    ahead = ahead + 1 -- the head is awake, but not ahead
  end

  for i = head == sleeping[1] and 2 or 1, #sleeping do
    -- Those that are awake may be behind this job, but mostly they are too few to matter.
    local awake = w + k
    if awake >= ahead then
      place = sub(sleeping[i], 2, 16)
      awake = ahead > 1 - (next_id and 1 or 0) and before('w', stored_w, place) + before('k', stored_k, place) + w - stored_w + k - stored_k
    end
    local line = awake and awake < ahead and wake(sleeping[i], true)
    if not line then break end
    reply = reply .. line
  end

  local message, whom = reminder(next_id)
  commit()
  if next_id then send(client, '1 ' .. now_text .. ' ' .. next_id .. '\n' .. held_status(since, ttl)) end
  if message then send(whom, message) end
  return reply
end

local function apply(verb, id, params)
  local value = values[key]
  if quarantine_end or value == nil then return end
  if value then return verb == 'acquire' and not out_of_memory and refuse_beside_string(value, id, params) end
  top = call('ZRANGE', key, '0', verb == 'release' and '3' or '2')
  local h
  token, arrivals, load, reserved, hold, horizon, size, h, w, k, p, previous = match(top[1] or '', HEADER)
  local plain = load == HELD and h == '1' and reserved == '0' or load == FREE and reserved + 0 > now
  if not plain or sub(top[2], 2, 17) <= now_text then return end
  horizon, size, w, k, p = horizon + 0, size + 0, w + 0, k + 0, p + 0
  added, removed, soonest, extended = {}, {}, nil, false
  return paths[verb](id, params)
end
