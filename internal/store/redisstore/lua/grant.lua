-- Who gets the lock.
--
-- Reads:   quarantine_end; lock.lua's L and lists; flow.lua; queue.lua; wake.lua; ahead_of.
-- Defines: settle, which every operation calls once it has made its own change; capacity, grant_beside.

-- capacity is how many requests like r can hold the lock together.
local function capacity(r) return floor(limit_of(r) / r.weight) end

local function grant(r)
  if L.o > BATCH and before('o', r.place) > BATCH then
    -- A wake_all that found r behind so many was no waste, so the next need not wait.
    local last = find(WAKE_ALL)
    if last and last.about == '' then remove(last) end
  end
  remove(r)
  forget_last(r)
  L.token = max(L.token + 1, now)
  hold(r, L.token, now)
  insert(r)
  if r.interval > 0 then spend(r, r.since) end
  L.reserved, op.check_moved = 0, true
  if r.id ~= op.id then notify(r) end
end

-- grant_beside grants r, a job that has come back to its place, if only jobs are ahead of it and the lock has
-- room for them all too. 16 is besideShare of queue/grant.go.
local function grant_beside(place, r)
  if L.reserved == 0 or op.more or place.state ~= 'k' or capacity(place) < 2 or r.state ~= 'w' then return end
  local n = ahead_of(r)
  if n == 0 or n > MAX_BESIDE or L.h > 0 and running(r.job) then return end
  local reserved, grace = L.reserved, earliest('w', earliest('k', earliest('p'))).ttl
  local from = reserved - grace
  if 16 * (place.granted - from) > grace or turn(r, 0) ~= 0 or not rate_has_room(r, n, from) then return end
  local weight, least = L.weight + r.weight, min(limit(), limit_of(r))
  for state in string.gmatch('wkp', '.') do
    for _, other in ipairs(in_state(state, '', before(state, r.place))) do
      weight, least = weight + other.weight, min(least, limit_of(other))
      if other.job == '' or weight > least then return end
    end
  end
  grant(r)
  L.reserved = reserved
end

-- stays_away reports whether the parked job at the head has had its grace.
local function stays_away(head, over)
  if head.state == 'k' then
    return over or L.reserved == 0 and L.o > 0 and head.granted + head.ttl <= now
  end
  -- A live waiter gives a few sleeping jobs one grace in all; more are left to
  -- wake_all. A job that parked during that grace has shown that it can come.
  return over and L.w > 0 and L.p < BATCH and head.renewed <= L.reserved - head.ttl
end

-- advance serves the line until its head does not fit, must wait for its time, or is a
-- parked job for which the lock is then reserved. It returns that job.
local function advance()
  for _ = 1, BATCH do
    if L.w + L.k + L.p == 0 or L.weight >= limit() then return end
    local head = earliest('w', earliest('k', earliest('p')))
    -- Nobody passes the head: light requests would starve a heavy one.
    if L.weight + head.weight > min(limit(), limit_of(head)) then return end
    if L.h > 0 and head.job ~= '' and running(head.job) then return end
    op.held_until = turn(head, 0)
    if op.held_until ~= 0 then return end
    local over = L.reserved ~= 0 and L.reserved <= now
    if over and L.o > 0 then op.grace_expired = true end
    if head.state == 'w' then
      grant(head)
    elseif stays_away(head, over) then
      wake(head, 'o', true)
    else
      if L.reserved == 0 or over then
        -- Once some have stayed away, a job's grace counts from its wake.
        local from = head.state == 'k' and L.o > 0 and head.granted or now
        L.reserved, op.check_moved, op.reserving = from + head.ttl, true, true
        wake(head, 'k')
      end
      return head
    end
  end
  op.more = true
end

-- settle grants the lock to as much of the line as fits, and wakes the parked
-- jobs that are due, and `ahead` more after them.
local function settle(ahead)
  if op.more then return end -- the head may be dead, and the sweep has to say so first
  op.held_until = 0
  local absent = advance()
  local waits_for_time = (L.flow > 0 or quarantine_end) and (absent or op.held_until ~= 0)
  if not absent and not op.more then L.reserved = 0 end
  -- Coming and parking free nothing, and a job that parks must not wake itself.
  if op.arriving and not op.reserving then absent = nil end
  wake_next(absent, ahead or 0)
  if not op.more and (op.grace_expired or op.verb == 'check') then
    wake_all()
    op.grace_expired = false
  end
  if L.o > 0 then wake_passed() end
  local r = waits_for_time and earliest('p')
  local at = r and turn(r, before('w', r.place) + before('k', r.place)) or 0
  op.upcoming = at ~= 0 and format('J %d ', at) .. r.job
end
