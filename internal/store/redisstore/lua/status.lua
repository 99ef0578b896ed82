-- What clients are told of their requests.
--
-- Reads:   lock.lua's L and lists; op and notify.
-- Defines: ahead_of, turn_text, status, remind_first_waiter.

local function ahead_of(r) return before('w', r.place) + before('k', r.place) + before('p', r.place) end

-- turn_text ends the status of a waiter that has so many ahead of it.
local function turn_text(r, ahead)
  local at = turn(r, ahead)
  return at == 0 and '' or format(' %d %d', at, pause_end() ~= 0 and 1 or 0)
end

-- The functions below read the saved lock, so they run after save.

local function next_check()
  if not op.check then
    local soonest = sub(call('ZRANGE', key, '1', '1')[1], 2, 17) + 0
    op.check = min(soonest, L.reserved ~= 0 and L.reserved or soonest, op.held_until ~= 0 and op.held_until or soonest)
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
    local ahead = live + before('k', r.place) + before('p', r.place)
    return format('w %d %d %d %d %d %d %d', r.since, L.hold, L.p, ahead, live == 0 and 1 or 0, r.mark == 'i' and 1 or 0, next_check()) ..
      turn_text(r, ahead)
  end
  return r.state
end

-- remind_first_waiter tells the first waiter when to check, if that is before its next
-- renewal: no release will come from a holder that hangs or a job that stays away.
local function remind_first_waiter()
  -- No deadline is past the horizon, which mostly spares reading the waiter.
  local r = op.check_moved and L.w > 0 and (next_check() - now) * 2 < L.horizon - now and earliest('w')
  if r and r.id ~= op.id and (next_check() - r.renewed) * 2 < r.liveness then notify(r) end
end
