-- When the lock may be granted: rates, pauses and claims, as in flow.go and rate.go of queue. A
-- holder's time is when it was scheduled, and a parked job's is the end of its claim.
--
-- Reads:   the clock of prelude.lua; quarantine_end; L and the requests of lock.lua.
-- Defines: op; set, unset, pause_end, schedule, save_schedule, time_by_rate,
--          rate_has_room, turn, spend, was_slow, stop_catching_up.

-- The current operation: its verb and request id, the lines of its reply, the
-- requests whose clients must be told something, and what it swept.
local op

-- As in store.go.
local JITTER, CATCH_UP, MAX_DURATION = 20000, 200000, 315360000000000
-- As in rate.go.
local FAST_INTERVAL, RATE_WINDOW = 100000, 1000000

local function live(id)
  local r = L.flow > 0 and load(id)
  return r and deadline(r) > now and r
end

local function unset(id)
  local old = load(id)
  if old then remove(old) end
  op.check_moved = true
end

-- set takes the tombstone r with the time from which it lasts in renewed.
local function set(r, till)
  unset(r.id)
  r.liveness = till - r.renewed
  if till > now then insert(r) end
end

local function pause_end()
  local r = live(PAUSE)
  return r and deadline(r) or 0
end

-- schedule returns the stored one or, given a request, the one that it sees.
local function schedule(r)
  local stored = live(RATE)
  local s = stored and {
    interval = stored.interval, burst = stored.burst, due = deadline(stored) - CATCH_UP, latest = stored.renewed,
    delay = stored.ttl, move_at = stored.since,
  } or { due = now, latest = 0, delay = 0, move_at = 0 }
  if not r then return s end
  if stored and (s.interval ~= r.interval or s.burst ~= r.burst) then
    local used = (s.due - s.latest) / (s.interval > 0 and s.interval or r.interval)
    s.due = max(s.latest + floor(min(used, r.burst) * r.interval), min(s.due, now))
  end
  s.interval, s.burst = r.interval, r.burst
  return s
end

local function save_schedule(s)
  local r = new_request(RATE, 'z', 0)
  r.interval, r.burst, r.renewed, r.ttl, r.since = s.interval, s.burst, s.latest, s.delay, s.move_at
  set(r, s.due + CATCH_UP)
end

local function time_by_rate(r, due, ahead)
  return due + (min(ahead, floor(MAX_DURATION / r.interval)) - (r.burst - 1)) * r.interval
end

local function rate_has_room(r, ahead, from)
  if r.interval == 0 then return true end
  local due = schedule(r).due
  return time_by_rate(r, r.interval < FAST_INTERVAL and min(due, from) or max(due, now), ahead) <= now
end

local function turn(r, ahead)
  if L.flow == 0 and not quarantine_end then return 0 end
  local paused = max(pause_end(), quarantine_end or 0)
  local at = max(paused, r.time)
  if r.interval > 0 then at = max(at, time_by_rate(r, max(schedule(r).due, paused), ahead)) end
  return at > now and at or 0
end

local function spend(r, since)
  local s = schedule(r)
  local due = max(s.due, since)
  r.time = max(since, min(due, now), time_by_rate(r, due, 0))
  s.delay = max(s.delay - (due - s.due), now - due - JITTER, 0)
  s.due, s.latest = due + r.interval, max(s.latest, r.time)
  if s.move_at == 0 then s.move_at = due + RATE_WINDOW end
  if s.delay == 0 or s.due >= s.move_at or r.interval >= FAST_INTERVAL then s.due, s.delay, s.move_at = s.due + s.delay, 0, 0 end
  save_schedule(s)
end

local function was_slow(r)
  local over = now - r.granted - r.interval
  return r.state == 'h' and L.weight >= limit_of(r) and over > 0 and (L.hold > r.interval or over > CATCH_UP / 4)
end

local function stop_catching_up()
  local s = schedule()
  if s.latest == 0 or s.due > now then return end
  if s.due + s.delay <= now then return unset(RATE) end
  s.due, s.delay, s.move_at = s.due + s.delay, 0, 0
  save_schedule(s)
end

