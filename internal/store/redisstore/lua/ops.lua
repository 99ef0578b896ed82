-- The common operations on a lock: store/op.go says what each does. Parameters are
-- separated by spaces, times are in microseconds, and a flag is 0 or 1. Each
-- returns the request to report on, or else the first line of its reply.
--
-- Reads:   out_of_memory; lock.lua; queue.lua; rounds.lua; idle.lua; wake_followers, grant.lua and ahead_of.
-- Defines: ops, the operations by verb, with acquire, renew, release, withdraw and park.

-- As in queue/ops.go and store.go.
local RESIGNED, LEADER_MEMORY = '!resigned', 3600000000

local ops = {}
-- Defined with the rare operations.
local discard_if_damaged

local function place_id(job) return '@' .. job end

local function revoked_id(id) return '!x' .. id end

local function has_missed(place) return place.mark == 'm' or place.time ~= 0 end

local function is_waiting_here(place) return place.state ~= 'e' or place.mark == 't' end

-- parked_by_op returns the place of a job if the operation's request parked it.
local function parked_by_op(job)
  local r = job ~= '' and find(place_id(job))
  return r and r.secret == op.id and r
end

local function renew(r)
  if r and not is_tombstone(r) then
    r.renewed = now
    touch(r)
  end
  settle()
  return r
end

-- list adds r to the reply as an entry (E) or as the holder in the way (B).
local function list(kind, r) say(kind .. ' ' .. sub(encode(r), 2)) end

-- explain says what stands in the way of the waiter r.
local function explain(r, state)
  if L.h > 0 then list('B', earliest('h')) end
  local ahead = ahead_of(r)
  return format('%s %d', state, ahead) .. turn_text(r, ahead)
end

-- turn_away takes back the arrival of r, so that a refusal leaves no trace.
local function turn_away(r, state, arrivals)
  local reply = explain(r, state)
  remove(r)
  L.arrivals = arrivals
  settle()
  return reply
end

-- shuffle is one step of Fisher-Yates. It never moves a request that asked
-- for arrival order.
local function shuffle(r, random)
  r.mark = 's'
  local class = sub(r.place, 1, 3)
  local n = before('w', r.place) - before('w', class) + 1
  local at = call('ZLEXCOUNT', key, '-', '(w' .. class) + random % n
  local other = load(match(call('ZRANGE', key, at, at)[1], ' (.*)'))
  if other == r or other.mark ~= 's' then return end
  remove(r)
  remove(other)
  r.place, other.place = other.place, r.place
  insert(r)
  insert(other)
  settle()
end

-- acquire: liveness ttl weight limit client job about, a newline, life class try room
-- shuffle, and for acquire_rated: interval burst. The life is that of a key with this holder alone, in milliseconds.
function ops.acquire(params)
  op.arriving = true
  local replayed = find(op.id)
  if replayed then return renew(replayed) end
  local r, rest = with_terms(op.id, params)
  local job, class, try, room, random, interval, burst = r.job, match(rest, '^\n%d+ (%d+) (%d) (%d+) (%d+) ?(%d*) ?(%d*)$')
  if interval ~= '' then r.interval, r.burst = interval + 0, burst + 0 end
  if parked_by_op(job) then -- a copy that arrived after its own park
    settle()
    return 'p'
  end
  local place, arrivals = job ~= '' and find(place_id(job)), L.arrivals
  local state = place and place.state
  local enrolled = job ~= '' and L.size > L.h + L.w + L.k + L.p + L.o + L.e and find(IDLE)
  if enrolled then advance_idle_time(enrolled, state) end
  if place then
    leave(place)
    r.place, r.since, r.mark = place.place, enrolled and not is_waiting_here(place) and now or place.since, place.mark == 'i' and 'i' or '-'
    enter(r)
  else
    if out_of_memory then error(out_of_memory, 0) end -- a full server takes no new request
    r.place = new_place(r, format('%03d', try == '1' and 200 or class + 0))
    insert(r)
  end
  local rank = r.place -- a grant changes it
  settle()
  if place then grant_beside(place, r) end
  if place and capacity(r) > capacity(place) then wake_followers(rank, capacity(r)) end

  if r.state == 'w' and not place then
    if try == '1' then return turn_away(r, 'b', arrivals) end
    if room ~= '0' and L.w + L.k + L.p + L.o + (job == '' and 0 or L.e) >= room + 0 then
      local first = job ~= '' and earliest('w')
      if not first or first == r or first.job ~= job then return turn_away(r, 'f', arrivals) end
    end
    if random ~= '0' then shuffle(r, random + 0) else note_last(r) end
  end
  if enrolled and r.state == 'w' and is_excused(state == 'k') then say('X') end
  if job ~= '' then say('P ' .. rank .. (place and has_missed(place) and ' 1' or '')) end
  return r
end

ops.acquire_rated = ops.acquire

function ops.renew() return renew(find(op.id)) end

-- release: ahead
function ops.release(params)
  local r = find(op.id)
  local reply = op.requester_expired and 'z' or '-'
  if r and is_tombstone(r) then
    reply = r.state
    local revoked = r.state == 'x' and find(revoked_id(op.id))
    if revoked then leave(revoked) end
  elseif r and r.state == 'h' then
    leave(r)
    local held = max(now - r.granted, 1)
    if not op.unused then L.hold = floor((3 * (L.hold == 0 and held or L.hold) + held) / 4) end
    if r.mark == 'l' then set(new_request(RESIGNED, 'z', 0), now + LEADER_MEMORY) end
    reply = 'z'
  elseif r then
    reply = explain(r, 'z')
    leave(r)
    settle()
  end
  if op.verb == 'withdraw' and not load(op.id) then tombstone(op.id, 'z') end
  settle(params + 0)
  return reply
end

-- withdraw is a release that also bars a late acquire.
ops.withdraw = ops.release

-- park: keep grace at_turn job
function ops.park(params)
  op.arriving = true
  local keep, grace, at_turn, job = match(params, '^(%d+) (%d+) (%d) (%S+)$')
  local r = find(op.id)
  if r and r.state == 'w' then
    local old = find(place_id(job))
    if old then leave(old) end
    leave(r)
    r.id, r.state, r.renewed, r.liveness, r.ttl = place_id(job), 'p', now, keep + 0, grace + 0
    r.secret, r.mark = op.id, at_turn == '1' and 't' or '-'
    enter(r)
  end
  if not parked_by_op(job) then return renew(r) end -- granted or gone in the meantime
  settle()
  return 'p'
end
