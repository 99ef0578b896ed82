-- A job's place in a lock that it gives up unused or has yet to ask for, as in
-- queue/standby.go.
--
-- Reads:   all that rare_ops.lua does.
-- Defines: stand_by and enroll in ops.

local function was_woken(r) return r.state == 'k' or r.state == 'o' end

-- vacate removes a job's place, which another is about to take.
local function vacate(old)
  if was_woken(old) and ahead_of(old) == 0 then L.reserved = 0 end
  leave(old)
end

local function is_full(room) return room ~= '0' and L.w + L.k + L.p + L.o + L.e + 1 >= room + 0 end

-- rank_for gives place its rank, and reports whether the job is to have it.
local function rank_for(place, marker, id, rank, class, room)
  local old = find(place.id)
  if old and was_woken(old) and old.secret == marker then return false end
  if old then
    vacate(old)
    place.place, place.since, place.mark = old.place, old.since, (was_woken(old) or has_missed(old)) and 'm' or '-'
    if place.mark == '-' and is_waiting_here(old) then place.mark = 't' end
  end
  local holder = id ~= '' and find(id)
  if holder and holder.state == 'h' then
    place.since = holder.since
    if rank ~= '' and is_free(rank) then place.place = rank end
  end
  if place.place == '' then
    if is_full(room) then return false end
    place.place = new_place(place, class)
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
    place.mark = not elsewhere and '-' or missed == '1' and 'm' or place.mark
    if not elsewhere and claim ~= '0' then place.time = now + claim end
    enter(place)
  end
  settle()
  return 'p'
end

local function enroll_one(terms, rest, grace)
  local place = with_terms('', terms)
  local class, room, interval, burst, keep, at_turn, elsewhere, replaces_before, marker, replaces =
    match(rest, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d) (%d) (%d+) (%S+) (%S*)$')
  place.id = place_id(place.job)
  local old = find(place.id)
  if old and old.secret ~= replaces and old.renewed >= replaces_before + 0 then return old.secret == marker and '1' or '2' end
  if old then
    vacate(old)
    place.place, place.since = old.place, old.since
  elseif is_full(room) then
    return '0'
  else
    place.place = new_place(place, class)
  end
  place.interval, place.burst, place.liveness, place.ttl, place.secret = interval + 0, burst + 0, keep + 0, grace, marker
  if elsewhere == '1' then
    place.state, place.mark = 'e', old and is_waiting_here(old) and 't' or '-'
  else
    place.state, place.mark = 'p', at_turn == '1' and 't' or '-'
  end
  enter(place)
  return '1'
end

-- enroll has a line with the grace, and then two lines for each job: the terms as for acquire, and
-- class room interval burst keep at_turn elsewhere replaces_before marker replaces
function ops.enroll(params)
  if out_of_memory then error(out_of_memory, 0) end
  local grace, jobs = match(params, '^(%d+)\n(.*)')
  local enrolled = {}
  for terms, rest in string.gmatch(jobs, '([^\n]+)\n([^\n]+)\n') do
    enrolled[#enrolled + 1] = enroll_one(terms, rest, grace + 0)
  end
  enrolled = table.concat(enrolled)
  if find_text(enrolled, '1', 1, true) and not find(IDLE) then set_idle_time(0) end
  say('G ' .. enrolled)
  settle()
  return '-'
end
