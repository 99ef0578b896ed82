-- For how long a lock has waited for its jobs, as in queue/idle.go.
--
-- Reads:   IDLE; L and the requests of lock.lua; queue.lua.
-- Defines: set_idle_time, note_idle_time and forget_idle_time.

local function set_idle_time(at)
  local record = tombstone(IDLE, 'z')
  record.since, record.liveness = at, 7200000000
end

local function note_idle_time(place)
  local IDLE_FACTOR, IDLE_TURNS = 10, 2
  local waited = place.ttl
  if place.state == 'k' and L.reserved ~= 0 then
    waited = waited - min(L.reserved - now, waited)
  elseif place.state ~= 'o' then
    return
  end
  local record = find(IDLE)
  if not record then return end
  remove(record)
  set_idle_time(min(max(record.since, place.since) + IDLE_FACTOR * waited, now + IDLE_TURNS * L.hold))
end

local function forget_idle_time()
  local record = L.h + L.w + L.k + L.p + L.o + L.e == 0 and L.size > L.flow and load(IDLE)
  if record then remove(record) end
end
