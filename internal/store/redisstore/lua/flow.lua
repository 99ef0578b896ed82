-- When the lock may be granted: rates, pauses and claims, as in queue/flow.go. A
-- holder's time is when it was scheduled, and a parked job's is the end of its claim.
--
-- Reads:   the clock of prelude.lua; L and the requests of lock.lua.
-- Defines: op; set, pause_end, schedule, time_by_rate, turn, spend, was_slow, stop_catching_up.

-- The current operation: its verb and request id, the lines of its reply, the
-- requests whose clients must be told something, and what it swept.
local op

-- As in store.go.
local CATCH_UP, MAX_DURATION = 200000, 315360000000000

local function live(id)
  local r = L.flow > 0 and load(id)
  return r and deadline(r) > now and r
end

local function set(id, from, till)
  local old = load(id)
  if old then remove(old) end
  if till > now then
    local r = new_request(id, 'z', till - from)
    r.renewed = from
    insert(r)
  end
  op.check_moved = true
end

local function pause_end()
  local r = live(PAUSE)
  return r and deadline(r) or 0
end

local function schedule()
  local r = live(RATE)
  if r then return deadline(r) - CATCH_UP, r.renewed end
  return now, 0
end

local function time_by_rate(r, due, ahead)
  return due + (min(ahead, floor(MAX_DURATION / r.interval)) - (r.burst - 1)) * r.interval
end

local function turn(r, ahead)
  if L.flow == 0 then return 0 end
  local paused = pause_end()
  local at = max(paused, r.time)
  if r.interval > 0 then at = max(at, time_by_rate(r, max((schedule()), paused), ahead)) end
  return at > now and at or 0
end

local function spend(r, since)
  local due, latest = schedule()
  due = max(due, since)
  r.time = max(since, min(due, now), time_by_rate(r, due, 0))
  set(RATE, max(latest, r.time), due + r.interval + CATCH_UP)
end

local function was_slow(r)
  local over = now - r.granted - r.interval
  return r.state == 'h' and L.weight >= limit_of(r) and over > 0 and (L.hold > r.interval or over > CATCH_UP / 4)
end

local function stop_catching_up()
  local due, latest = schedule()
  if latest ~= 0 and due <= now then set(RATE, 0, 0) end
end
