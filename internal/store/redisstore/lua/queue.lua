-- The rules of the queue. memstore/queue.go has the same ones in Go, and a
-- property test holds the two together.

-- The current operation: its verb and request id, the lines of its reply, the
-- requests whose clients must be told something, and what it swept.
local op

local function say(line) op.lines[#op.lines + 1] = line end

local function tell(r, client) op.told[#op.told + 1] = { r, client or r.client } end

local function tally(n, r)
  if r.state == 'h' then
    n.holders = n.holders + 1
  elseif not remembered(r) then
    n.waiters = n.waiters + 1
  end
end

-- leave removes r for good.
local function leave(r)
  remove(r)
  op.stirred = true
  if r.mark == 'l' then L.previous = r.about end
end

-- find returns a request unless it has lapsed, which nothing can undo.
local function find(id)
  local r = load(id)
  if not r or deadline(r) > now then return r end
  leave(r)
  tally(op, r)
  -- Until now nobody was granted in its stead, so its release is in time.
  if id == op.id and r.state == 'h' then op.in_time = true end
end

-- sweep removes a batch of lapsed requests.
local function sweep()
  if L.lone then
    find(L.lone.id)
  elseif L.next and L.next <= now then
    local lapsed = call('ZRANGEBYLEX', key, '[d', format('(d%016d', now + 1), 'LIMIT', '0', BATCH)
    for _, member in ipairs(lapsed) do find(sub(member, 18)) end
    op.more = #lapsed == BATCH
  end
end

local function remember(id, state)
  local r = new_request(id, state, MEMORY)
  insert(r)
  return r
end

-- As in memstore/absence.go.
local ROLL_CALL, ROLL_CALL_PAUSE, ROLL_CALL_TIMEOUT, REWAKE = '!call', 100000, 500000, '!again'

local function grant(r)
  if L.o > BATCH and before('o', r.place) > BATCH then
    -- A roll call that found r behind so many was no waste, so the next need not wait.
    local last = find(ROLL_CALL)
    if last and last.about == '' then remove(last) end
  end
  remove(r)
  L.token = max(L.token + 1, now)
  hold(r, L.token, now)
  insert(r)
  L.reserved, op.stirred = 0, true
  if r.id ~= op.id then tell(r) end
end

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
  return call('ZLEXCOUNT', key, '[' .. queue, '(' .. queue .. '\127') < L.k + L.p + L.o
end

-- roll_call wakes every sleeping job after one has stayed away, so that all who
-- cannot come use up one grace together. Each job that does come costs a
-- delivery, so while the record of the last roll call lasts, a further one stops
-- after one batch, unless someone may be held up.
--
-- The record says how far the call has got. Only the caller that is told so goes
-- on, since batches that several clients sent would reach the job system out of order.
local function roll_call()
  local record = find(ROLL_CALL)
  local after = record and record.about or ''
  if after == '' and not op.lapsed then return end
  if after ~= '' and after ~= op.after and now - record.renewed < ROLL_CALL_TIMEOUT then return end
  local last = wake_many(after, BATCH)
  if after == '' then
    if L.p == 0 or record and not someone_held_up() then return end
    record = record or remember(ROLL_CALL, 'z')
    record.liveness = (L.p + BATCH) * ROLL_CALL_PAUSE
  end
  record.about, record.renewed = last or '', now
  touch(record)
  if last then
    op.more = true
    say('R ' .. last)
  end
end

-- stays_away reports whether the parked job at the head has had its grace.
local function stays_away(head, over)
  if head.state == 'k' then
    return over or L.reserved == 0 and L.o > 0 and head.granted + head.ttl <= now
  end
  -- A live waiter gives a few sleeping jobs one grace in all; more need a roll
  -- call. A job that parked during that grace has shown that it can come.
  return over and L.w > 0 and L.p < BATCH and head.renewed <= L.reserved - head.ttl
end

-- advance serves the line until its head does not fit, or is a parked job for
-- which the lock is then reserved. It returns that job.
local function advance()
  if thaw then return end
  for _ = 1, BATCH do
    if L.w + L.k + L.p == 0 or L.weight >= limit() then return end
    local head = earliest('w', earliest('k', earliest('p')))
    -- Nobody passes the head: light requests would starve a heavy one.
    if L.weight + head.weight > min(limit(), limit_of(head)) then return end
    if L.h > 0 and head.job ~= '' and running(head.job) then return end
    local over = L.reserved ~= 0 and L.reserved <= now
    if over and L.o > 0 then op.lapsed = true end
    if head.state == 'w' then
      grant(head)
    elseif stays_away(head, over) then
      wake(head, 'o', true)
    else
      if L.reserved == 0 or over then
        -- Once some have stayed away, a job's grace counts from its wake.
        local from = head.state == 'k' and L.o > 0 and head.granted or now
        L.reserved, op.stirred, op.reserving = from + head.ttl, true, true
        wake(head, 'k')
      end
      return head
    end
  end
  op.more = true
end

-- wake_next wakes the parked jobs that would be granted along with the absent
-- head, then those among the first ahead of the line.
local function wake_next(absent, ahead)
  if not absent and ahead == 0 then return end
  for _ = 1, BATCH do
    local r = earliest('p')
    if not r then return end
    local awake = before('w', r.place) + before('k', r.place)
    local due = absent and
      L.weight + awake * absent.weight + r.weight <= min(limit(), limit_of(absent), limit_of(r))
    if not due then
      if awake >= ahead or r.mark == 't' then return end
      r.mark = 'i'
    end
    wake(r, 'k')
  end
end

-- wake_passed wakes jobs that were passed over again, since a wake is lost if
-- its sender dies. A tend takes the first batch, and each further one in turn.
local function wake_passed()
  local jobs = in_state('o', '', op.verb == 'tend' and BATCH or 1)
  for _, r in ipairs(jobs) do wake(r, 'o', true) end
  if op.verb ~= 'tend' or L.o <= BATCH then return end
  local record = find(REWAKE) or remember(REWAKE, 'z')
  jobs = in_state('o', record.about ~= '' and record.about or jobs[BATCH].place, BATCH)
  for _, r in ipairs(jobs) do wake(r, 'o', true) end
  record.about, record.renewed = jobs[BATCH] and jobs[BATCH].place or '', now
  touch(record)
end

-- settle grants the lock to as much of the line as fits, and wakes the parked
-- jobs that are due, so that the first ahead of the line are awake.
local function settle(ahead)
  if op.more then return end -- the head may be dead, and the sweep has to say so first
  local absent = advance()
  if not absent and not op.more then L.reserved = 0 end
  -- Coming and parking free nothing, and a job that parks must not wake itself.
  if not op.reserving and (op.verb == 'acquire' or op.verb == 'park') then absent = nil end
  wake_next(absent, ahead or 0)
  if not op.more and (op.lapsed or op.verb == 'tend') then
    roll_call()
    op.lapsed = false
  end
  if L.o > 0 then wake_passed() end
end

-- recall wakes n sleeping jobs past the place after, because the job there came
-- back on other terms or not at all, and they may do the same. Each that does
-- recalls more, so their number grows until a batch of them is awake.
local function recall(after, n)
  if L.k < BATCH then wake_many(after, min(n, BATCH)) end
end

local function ahead_of(r) return before('w', r.place) + before('k', r.place) + before('p', r.place) end

-- The functions below read the saved lock, so they run after save.

local function check()
  if not op.check then
    local soonest = sub(call('ZRANGE', key, '1', '1')[1], 2, 17) + 0
    op.check = min(soonest, L.reserved ~= 0 and L.reserved or soonest, thaw or soonest)
  end
  return op.check
end

local function status(r)
  if not r then return '-' end
  if r.state == 'h' then
    return format('h %d %d %d %d %d %d', r.since, L.hold, L.p, r.token, r.granted, r.ttl) ..
      (r.secret ~= '' and ' 1' or '')
  elseif r.state == 'w' then
    local live = before('w', r.place)
    return format('w %d %d %d %d %d %d %d', r.since, L.hold, L.p,
      live + before('k', r.place) + before('p', r.place), live == 0 and 1 or 0, r.mark == 'i' and 1 or 0, check())
  end
  return r.state
end

-- nudge tells the first waiter when to check, if that is before its next
-- renewal: no release will come from a holder that hangs or a job that stays away.
local function nudge()
  -- No deadline is past the horizon, which mostly spares reading the waiter.
  local r = op.stirred and L.w > 0 and (check() - now) * 2 < L.horizon - now and earliest('w')
  if r and r.id ~= op.id and (check() - r.renewed) * 2 < r.liveness then tell(r) end
end

-- publish reports whether anyone heard. An ACL may forbid it, and waiters then poll.
local function publish(command, channel, message)
  local listeners = pcall_redis(command, ARGV[1] .. channel, message)
  return type(listeners) == 'number' and listeners > 0
end

-- send prefers the shard channel, since a PUBLISH travels to every node.
local function send(client, message)
  return ARGV[2] ~= '' and publish('SPUBLISH', client .. ARGV[2], message) or publish('PUBLISH', client, message)
end
