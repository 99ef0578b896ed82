-- Which parked jobs are woken. A wake is a line of the reply, for the caller to carry out.
--
-- Reads:   lock.lua's L and lists; flow.lua; find and tombstone of queue.lua.
-- Defines: wake, wake_next, wake_all, wake_passed, wake_followers, WAKE_ALL, MAX_BESIDE.

-- As in queue/wake.go.
local WAKE_ALL, WAKE_ALL_PAUSE, WAKE_ALL_TIMEOUT, REWAKE = '!all', 100000, 500000, '!again'
-- As in queue/grant.go.
local MAX_BESIDE = 4 * BATCH

-- wake moves the parked job r to a state, and has it woken unless it just was.
-- A parked job's ttl is its grace, and granted is when it was last woken.
local function wake(r, state, bulk)
  local due = r.state == 'p' or (now - r.granted) * 2 >= r.ttl
  if due then
    r.granted = now
    say(format('K %d ', r.since) .. sub(r.id, 2) .. ' ' .. r.secret .. ' ' .. r.client .. (bulk and ' 1' or ''))
  end
  if due or r.state ~= state then
    remove(r)
    r.state = state
    insert(r)
  end
end

-- wake_many wakes the first n sleeping jobs past the place after. If there were
-- that many, it returns the place of the last.
local function wake_many(after, n)
  local jobs = in_state('p', after, n)
  for _, r in ipairs(jobs) do wake(r, 'k', true) end
  return jobs[n] and jobs[n].place
end

-- someone_held_up reports whether a live waiter is in line or, after a whole
-- batch has stayed away, a job of another queue than theirs.
local function someone_held_up()
  if L.w > 0 then return true end
  if L.o <= BATCH then return false end
  local queue = 'r@' .. (match(earliest('o').job, '^.*/') or '')
  return call('ZLEXCOUNT', key, '[' .. queue, '(' .. queue .. '\127') < L.k + L.p + L.o + L.e
end

-- wake_all wakes every sleeping job after one has stayed away, so that all who
-- cannot come use up one grace together. Each job that does come costs a
-- delivery, so while the record of the last wake_all lasts, a further one stops
-- after one batch, unless someone may be held up.
--
-- The record says how far the call has got. Only the caller that is told so goes
-- on, since batches that several clients sent would reach the job system out of order.
local function wake_all()
  local record = find(WAKE_ALL)
  local after = record and record.about or ''
  if after == '' and not op.grace_expired then return end
  if after ~= '' and after ~= op.wake_cursor and now - record.renewed < WAKE_ALL_TIMEOUT then return end
  local last = wake_many(after, BATCH)
  if after == '' then
    if L.p == 0 or record and not someone_held_up() then return end
    record = record or tombstone(WAKE_ALL, 'z')
    record.liveness = (L.p + BATCH) * WAKE_ALL_PAUSE
  end
  record.about, record.renewed = last or '', now
  touch(record)
  if last then
    op.more = true
    say('R ' .. last)
  end
end

-- startable is how many jobs at the front of the line would not wait if they came now.
local function startable(absent, r)
  if r.interval > 0 then return floor(max(now - schedule(r).due, 0) / r.interval) end
  if not absent or absent.limit == 0 then return 0 end
  return floor((min(limit(), limit_of(absent)) - L.weight) / absent.weight)
end

-- wake_next wakes the parked jobs that would be granted along with the absent
-- head, then those among the next ahead of the line whose time is near.
local function wake_next(absent, ahead)
  if not absent and ahead == 0 then return end
  for _ = 1, BATCH do
    local r = earliest('p')
    if not r then return end
    local awake = before('w', r.place) + before('k', r.place)
    if r.interval > 0 and awake >= r.burst + MAX_BESIDE then return end
    local at = turn(r, awake)
    local due = absent and at == 0 and
      L.weight + awake * absent.weight + r.weight <= min(limit(), limit_of(absent), limit_of(r))
    if not due then
      if ahead == 0 or awake >= startable(absent, r) + ahead or r.mark == 't' or at > now + (op.lead or 0) then return end
      r.mark = 'i'
    end
    wake(r, 'k')
  end
end

-- wake_passed wakes jobs that were passed over again, since a wake is lost if
-- its sender dies. A check takes the first batch, and each further one in turn.
local function wake_passed()
  local jobs = in_state('o', '', op.verb == 'check' and BATCH or 1)
  for _, r in ipairs(jobs) do wake(r, 'o', true) end
  if op.verb ~= 'check' or L.o <= BATCH then return end
  local record = find(REWAKE) or tombstone(REWAKE, 'z')
  jobs = in_state('o', record.about ~= '' and record.about or jobs[BATCH].place, BATCH)
  for _, r in ipairs(jobs) do wake(r, 'o', true) end
  record.about, record.renewed = jobs[BATCH] and jobs[BATCH].place or '', now
  touch(record)
end

-- wake_followers wakes n sleeping jobs past the place after, because the job there came
-- back on other terms or not at all, and they may do the same. Each that does
-- wakes more, so their number grows until a batch of them is awake.
local function wake_followers(after, n)
  if L.k < BATCH then wake_many(after, min(n, BATCH)) end
end
