-- The other operations on a lock, which follow the rules of ops.lua.
--
-- Reads:   all that ops.lua does, and its helpers.
-- Defines: release_unused, pause, renew_waiters, amend, resume, drop, yield, check, evict, clear and inspect
--          in ops; discard_if_damaged.

local function census()
  say(format('C %d %d %d %d %d ', L.h, L.w, L.k + L.p + L.o + L.e, L.reserved, L.token) .. L.previous)
  if L.flow == 0 then return end
  local head = earliest('w', earliest('k', earliest('p')))
  local at = head and head.interval > 0 and time_by_rate(head, schedule(head).due, 0) or 0
  say(format('F %d %d', pause_end(), at > now and at or 0))
end

local function refund(r)
  if r.time == 0 then return end
  local s = schedule(r)
  local back = r.interval - max(s.latest - r.time, 0)
  if s.latest == 0 or back <= 0 then return end
  s.due = max(s.due - back, s.latest)
  save_schedule(s)
end

-- release_unused: ahead in_flight
function ops.release_unused(params)
  local ahead, in_flight = match(params, '^(%d+) (%d)$')
  local r = find(op.id)
  if r and r.state == 'h' then refund(r) end
  op.verb, op.unused = in_flight == '1' and 'withdraw' or 'release', true
  return ops.release(ahead)
end

local function last_grant()
  if L.h == 0 then return now end
  local at = 0
  for _, holder in ipairs(in_state('h', '', BATCH)) do at = max(at, holder.granted) end
  return at
end

local function stop_idle_time(begins)
  local RECOVERY_FACTOR = 2
  local record = find(IDLE)
  if not record then return end
  if begins then
    local at, blocked = last_grant(), find(BLOCKED)
    if blocked then at = min(at, record.since + RECOVERY_FACTOR * (at - blocked.since)) end
    set_idle_time(min(max(at, record.since), now))
  end
  note_blocked()
end

-- pause: for at_least
function ops.pause(params)
  local length, at_least = match(params, '^(%d+) (%d)$')
  local was = pause_end()
  if at_least == '0' or now + length > was then set(new_request(PAUSE, 'z', 0), now + length) end
  if was ~= 0 then stop_catching_up() end
  if was ~= 0 or length + 0 > 0 then stop_idle_time(was == 0) end
  settle()
end

-- renew_waiters: their ids
function ops.renew_waiters(ids)
  op.listed = {}
  for id in string.gmatch(ids, '%S+') do
    local r = find(id)
    if r and not is_tombstone(r) then
      r.renewed = now
      touch(r)
    end
    op.listed[#op.listed + 1] = r or false
  end
  settle()
end

-- amend: ttl reentries lead reschedule after client secret
function ops.amend(params)
  local ttl, reentries, lead, reschedule, after, client, secret = match(params, '^(%d+) (%d+) (%d) (%d) (%d+) (%S*) (%S*)$')
  local r = find(op.id)
  if r and r.state == 'h' then
    if r.ttl ~= 0 and ttl + 0 > r.ttl then r.extensions = r.extensions + 1 end
    r.ttl, r.reentries = max(r.ttl, ttl + 0), max(r.reentries, reentries + 0)
    if lead == '1' then r.mark = 'l' end
    if secret ~= '' then r.secret = secret end
    if reschedule == '1' and r.interval > 0 then
      refund(r)
      spend(r, now + after)
      say(format('W %d', r.time))
    end
    touch(r)
    op.check_moved = true
    if r.client ~= client then notify(r) end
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

-- drop: job
function ops.drop(job)
  local r = op.id == '' and find(place_id(job)) or parked_by_op(job)
  op.id = '' -- it was the marker, and a request with that id must still be notified
  if r then
    list('E', r)
    leave(r)
  end
  settle()
  if r and r.state ~= 'e' and op.held_until == 0 then wake_followers(r.place, 2) end
end

-- yield: to
function ops.yield(to)
  local r, other = find(op.id), find(to)
  local in_play = other and (other.state == 'w' or other.state == 'k' or other.state == 'p')
  if not (r and r.state == 'w' and in_play and earlier(other, r)) then return renew(r) end
  leave(r)
  settle()
  return 'z'
end

-- check: ahead lead after
function ops.check(params)
  local ahead
  ahead, op.lead, op.wake_cursor = match(params, '^(%d+) (%d+) (%d*)$')
  settle(ahead + 0)
  say(format('S %d %d', op.holders, op.waiters))
  op.quiet = L.h > 0 and L.k + L.o == 0 and L.reserved == 0 and L.flow == 0 and not op.more
  census()
end

local function expel(r)
  if r.state ~= 'h' and r.state ~= 'w' then
    wake(r, 'k', true) -- the job is not lost: it comes back and lines up anew
    leave(r)
    return
  end
  leave(r)
  if r.mark == 'l' then L.previous, r.mark = '', '-' end -- its successor waits first, in case it is slow to stop
  local evicted = tombstone(r.id, 'x')
  if r.state == 'h' and r.secret == '' then
    r.id, evicted.liveness = revoked_id(r.id), max(evicted.liveness, r.liveness)
    insert(r)
  end
  notify(evicted, r.client)
end

-- A holder's place is longer than a waiter's.
local HOLDER_PLACE = 29

-- evict: first last joined after
function ops.evict(params)
  -- A replay must not evict the successor, so a tombstone keeps the outcome. It has
  -- no fields for that, and uses those of a holder.
  local done = find(op.id)
  if not done then
    local first, last, joined, after = match(params, '^(%d+) (%d+) (%d+) (%d*)$')
    last, joined = last == '0' and L.token or last + 0, joined == '0' and now or joined + 0
    local batch, n = {}, { holders = 0, waiters = 0 }
    if op.verb == 'clear' and #after ~= HOLDER_PLACE then batch, after = in_line('wkpoe', after, BATCH), '' end
    for _, r in ipairs(in_state('h', after, BATCH - #batch)) do batch[#batch + 1] = r end
    for _, r in ipairs(batch) do
      local holds = r.state == 'h'
      local revoked = sub(r.id, 1, 2) == revoked_id('')
      if holds and not revoked and r.token >= first + 0 and r.token <= last or not holds and r.since <= joined then
        tally(n, r)
        expel(r)
      end
    end
    done = tombstone(op.id, 'z')
    done.token, done.extensions, done.reentries = last, n.holders, n.waiters
    done.about = batch[BATCH] and batch[BATCH].place or ''
    if op.verb == 'clear' then unset(RATE) end
  end
  settle()
  say(format('N %d %d %d ', done.extensions, done.reentries, done.token) .. done.about)
end

-- clear is an evict that takes the waiters too.
ops.clear = ops.evict

-- verify fails unless the header's counts are those of the members.
local function verify(value)
  open(value)
  if not L.stored then return end
  local counts = { ['#'] = 1, d = L.size, r = L.size, h = L.h, w = L.w, k = L.k, p = L.p, o = L.o, e = L.e }
  for first, count in pairs(counts) do
    if call('ZLEXCOUNT', key, '[' .. first, '(' .. string.char(string.byte(first) + 1)) ~= count then error('DAMAGED', 0) end
  end
  in_line('wkpoe', '', BATCH)
  in_state('h', '', BATCH)
end

-- discard_if_damaged deletes a key that no release can read, and reports whether it did.
function discard_if_damaged(value)
  local ok, err = pcall(verify, value)
  if ok then return false end
  if err ~= 'DAMAGED' and not find_text(tostring(err), 'WRONGTYPE Operation', 1, true) then error(err, 0) end
  call('DEL', key)
  say('D')
  return true
end

-- inspect: line count after
function ops.inspect(params)
  local line, count, after = match(params, '^(%d) (%d+) (%d*)$')
  local found, sole = {}, L.sole
  if sole then
    L.h = 1
    if op.id == sole.id or (op.id == '' and line == '0' and count ~= '0' and after < sole.place) then
      found = { sole }
    end
  elseif op.id ~= '' then
    local r = load(op.id)
    if r and (not is_tombstone(r) or r.id == IDLE) then found = { r } end
  else
    found = line == '1' and in_line('wkpoe', after, count + 0) or in_state('h', after, count + 0)
  end
  for _, r in ipairs(found) do list('E', r) end
  census()
  return table.concat(op.lines, '\n')
end
