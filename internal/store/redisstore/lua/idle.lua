-- For how long a lock has waited for its jobs, as in queue/idle.go.
--
-- Reads:   IDLE; L, the requests and the lists of lock.lua; flow.lua; queue.lua.
-- Defines: set_idle_time, advance_idle_time, BLOCKED, note_blocked, is_excused and forget_idle_time.

local BLOCKED, IDLE_MEMORY = '!blocked', 7200000000

local function set_idle_time(at) put_tombstone(IDLE, IDLE_MEMORY).since = at end

local function advance_idle_time(record, state)
  local IDLE_FACTOR, IDLE_TURNS = 10, 2
  local at = state == 'o' and max(record.since, now) or record.since
  local head = L.reserved ~= 0 and earliest('k')
  if head then
    local least = min(limit(), limit_of(head))
    local waited = now - max(L.reserved - head.ttl, record.renewed)
    at = max(at, head.since) + waited * floor(IDLE_FACTOR * (least - L.weight) / least)
  end
  if at > record.since then set_idle_time(min(at, now + IDLE_TURNS * L.hold)) end
end

local function note_blocked() put_tombstone(BLOCKED, IDLE_MEMORY).since = max(pause_end(), now) end

local function is_excused(was_woken)
  local EXCUSE_DELAY = 2000000
  if was_woken then return L.reserved ~= 0 end
  if L.reserved == 0 then return note_blocked() end
  local blocked = find(BLOCKED)
  return not blocked or now - blocked.renewed >= EXCUSE_DELAY
end

local function forget_idle_time()
  local record = L.h + L.w + L.k + L.p + L.o + L.e == 0 and L.size > L.flow and find(IDLE)
  if not record then return end
  remove(record)
  local blocked = find(BLOCKED)
  if blocked then remove(blocked) end
end
