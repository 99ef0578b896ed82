-- A job's place in a lock that it gives up unused or has yet to ask for, as in
-- queue/standby.go.
--
-- Reads:   all that rare_ops.lua does.
-- Defines: stand_by in ops.

-- rank_for gives place its rank, and reports whether the job is to have it.
local function rank_for(place, marker, id, rank, class, room)
  local old = find(place.id)
  local was_woken = old and (old.state == 'k' or old.state == 'o')
  if was_woken and old.secret == marker then return false end
  if old then
    if was_woken and ahead_of(old) == 0 then L.reserved = 0 end
    leave(old)
    place.place, place.since, place.mark = old.place, old.since, (was_woken or has_missed(old)) and 'm' or '-'
  end
  local holder = id ~= '' and find(id)
  if holder and holder.state == 'h' then
    place.place, place.since = rank ~= '' and rank or place.place, holder.since
  end
  if place.place == '' then
    if room ~= '0' and L.w + L.k + L.p + L.o + L.e + 1 >= room + 0 then return false end
    L.arrivals = L.arrivals + 1
    place.place = format('%s%012d', class, L.arrivals)
  end
  return true
end

-- stand_by: the terms as for acquire, a newline, class room interval burst keep grace
-- claim elsewhere missed marker id place
function ops.stand_by(params)
  local place, rest = with_terms('', params)
  local class, room, interval, burst, keep, grace, claim, elsewhere, missed, marker, id, rank =
    match(rest, '^\n(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d) (%d) (%S+) (%S*) (%d*)$')
  place.id, elsewhere = place_id(place.job), elsewhere == '1'
  if rank_for(place, marker, id, rank, class, elsewhere and room or '0') then
    place.interval, place.burst, place.liveness, place.ttl, place.secret = interval + 0, burst + 0, keep + 0, grace + 0, marker
    place.state = elsewhere and 'e' or 'p'
    place.mark = elsewhere and (missed == '1' or place.mark == 'm') and 'm' or '-'
    if not elsewhere and claim ~= '0' then place.time = now + claim end
    insert(place)
  end
  settle()
  return 'p'
end
