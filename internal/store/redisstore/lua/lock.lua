-- How a contended lock is stored. It stays one key, so that it expires, moves
-- between nodes and fails as a whole: a sorted set whose scores are all 0, and
-- whose members therefore sort as text, in groups by their first byte.
--
--   #1 <sums>              the header, which sorts first; #2 while flow.lua has state
--   d<deadline><id>        when each request expires, which sorts second
--   j<job>                 each job that holds a share of the lock
--   r<id> <fields>         each request
--   <state><place> <id>    holders (h), waiters (w), and parked jobs that are
--                          asleep (p), woken (k), passed over (o) or elsewhere (e)
--
-- Reads:   the clock of prelude.lua; STRING_HOLDER; key; the writes of write.lua.
-- Defines: L, the open lock; open, expand, save and commit for the whole of it;
--          new_request, with_terms, hold, load, insert, remove and touch for one
--          request; in_state, earliest, before, running and limit for its lists.

local TOMBSTONE_TTL, NO_LIMIT = 10000000, 9999999999999
local min, max, floor = math.min, math.max, math.floor

local RATE, PAUSE = '!rate', '!pause'
local HEADER = '^#[12] (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.*)'
local RECORD = '^r(%S+) (.) (%d*) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.) (%S*) (%S*) (%S*) ()'

-- The lock that the current operation works on.
local L
-- Requests read so far by id (false: there is none), and those that changed.
local requests, changed
-- Members to add (true) or remove (false), and the states that they touch.
local pending, stale

local function decode(member)
  local id, state, place, renewed, liveness, since, granted, token, ttl, weight, limit,
    extensions, reentries, mark, client, secret, job, rest = match(member, RECORD)
  if not id then error('DAMAGED', 0) end
  local about, interval, burst, time = sub(member, rest), 0, 0, 0
  if find_text(about, ' ', 1, true) then
    about, interval, burst, time = match(about, '^(%S*) (%d+) (%d+) (%d+)$')
    if not about then error('DAMAGED', 0) end
  end
  return {
    id = id, state = state, place = place, renewed = renewed + 0, liveness = liveness + 0,
    since = since + 0, granted = granted + 0, token = token + 0, ttl = ttl + 0,
    weight = weight + 0, limit = limit + 0, extensions = extensions + 0, reentries = reentries + 0,
    mark = mark, client = client, secret = secret, job = job, about = about,
    interval = interval + 0, burst = burst + 0, time = time + 0,
    member = member, deadline_member = false,
  }
end

local function encode(r)
  return format('r%s %s %s %d %d %d %d %d %d %d %d %d %d %s %s %s ', r.id, r.state, r.place,
    r.renewed, r.liveness, r.since, r.granted, r.token, r.ttl, r.weight, r.limit,
    r.extensions, r.reentries, r.mark, r.client, r.secret) .. r.job .. ' ' .. r.about ..
    (r.interval + r.time > 0 and format(' %d %d %d', r.interval, r.burst, r.time) or '')
end

local function new_request(id, state, liveness)
  return {
    id = id, state = state, place = '', renewed = now, liveness = liveness, since = 0, granted = 0,
    token = 0, ttl = 0, weight = 0, limit = 0, extensions = 0, reentries = 0,
    mark = '-', client = '', secret = '', job = '', about = '', interval = 0, burst = 0, time = 0,
  }
end

-- with_terms makes a waiter, and returns the parameters that follow its terms.
local function with_terms(id, text)
  local liveness, ttl, weight, limit, client, job, about, rest =
    match(text, '^(%d+) (%d+) (%d+) (%d+) (%S+) (%S*) (%S*)(.*)')
  local r = new_request(id, 'w', liveness + 0)
  r.since, r.ttl, r.weight, r.limit = now, ttl + 0, weight + 0, limit + 0
  r.client, r.job, r.about = client, job, about
  return r, rest
end

local function limit_of(r) return r.limit == 0 and NO_LIMIT or r.limit end

local function hold(r, token, granted)
  r.state, r.token, r.granted = 'h', token, granted
  r.place = format('%013d%016d', limit_of(r), token)
end

-- unreadable fails on a value that has the given version, or none.
local function unreadable(version)
  error(version and version ~= '1' and 'NEWERFORMAT' or 'DAMAGED', 0)
end

-- string_holder reads the string form of a lock: its holder if any, and its token.
local function string_holder(value)
  local token, granted, renewed, id, terms = match(value, STRING_HOLDER)
  if not token then
    return nil, tonumber(match(value, '^1 (%d+)$') or unreadable(match(value, '^(%d+) ')))
  end
  local r = with_terms(id, terms)
  r.since, r.renewed = granted + 0, renewed + 0
  hold(r, token + 0, granted + 0)
  return r, r.token
end

local function deadline(r)
  local alive = r.renewed + r.liveness
  if r.state ~= 'h' or r.ttl == 0 then return alive end
  local over = r.granted + r.ttl + OVERTIME
  return r.secret ~= '' and over or min(alive, over) -- a detached holder has a secret
end

local function deadline_member(r) return format('d%016d%s', deadline(r), r.id) end

-- is_tombstone reports whether r only says what became of a request.
local function is_tombstone(r) return r.state == 'x' or r.state == 'z' end

-- stage has a member added or removed. The two cancel out, so that every write
-- is a real change, and undo can reverse it.
local function stage(member, present)
  if pending[member] == nil then pending[member] = present else pending[member] = nil end
end

local function account(r, present)
  local step = present and 1 or -1
  requests[r.id], changed[r], L.size = present and r, present, L.size + step
  if r.interval + r.time > 0 or r.state == 'e' or r.id == RATE or r.id == PAUSE then L.flow = L.flow + step end
  if is_tombstone(r) then return end
  stage(r.state .. r.place .. ' ' .. r.id, present)
  stale[r.state], L[r.state] = true, L[r.state] + step
  if r.state == 'h' then
    if r.job ~= '' and r.weight ~= r.limit then stage('j' .. r.job, present) end
    L.weight = L.weight + step * r.weight
    -- A limit of 0 is looked up when it is next needed.
    L.limit = L.h == 0 and NO_LIMIT or present and min(L.limit, limit_of(r)) or 0
  end
end

-- A request's state and place change only between a remove and an insert.
local function insert(r) account(r, true) end
local function remove(r) account(r, false) end

-- touch has r saved after a change to any other field.
local function touch(r) changed[r] = true end

local function flush()
  local old, new = {}, {}
  for member, present in pairs(pending) do
    local list = present and new or old
    list[#list + 1] = member
  end
  if #new + #old > 0 then write_members(new, old) end
  pending, stale = {}, {}
end

local function load(id)
  if requests[id] == nil then
    local member = L.stored and call('ZRANGEBYLEX', key, '[r' .. id .. ' ', '(r' .. id .. '!')[1]
    local r = member and decode(member) or false
    if r then r.deadline_member = deadline_member(r) end
    requests[id] = r
  end
  return requests[id] or nil
end

-- in_state returns the first n requests in a state past the place after.
local function in_state(state, after, n)
  if L[state] == 0 or n == 0 then return {} end
  if stale[state] then flush() end
  local list = call('ZRANGEBYLEX', key, '(' .. state .. after .. '!', '(' .. state .. '~', 'LIMIT', '0', n)
  for i, member in ipairs(list) do list[i] = load(match(member, ' (.*)')) or error('DAMAGED', 0) end
  if #list == 0 and after == '' then error('DAMAGED', 0) end
  return list
end

-- Places are compared as numbers, since Lua compares text by locale.
local function earlier(a, b) return a.place + 0 < b.place + 0 end

-- earliest returns whichever of r and the first request in a state comes first.
local function earliest(state, r)
  local first = L[state] > 0 and in_state(state, '', '1')[1]
  return first and (not r or earlier(first, r)) and first or r
end

-- before counts the requests in a state whose place comes before the given one.
local function before(state, place)
  if L[state] == 0 then return 0 end
  if stale[state] then flush() end
  return call('ZLEXCOUNT', key, '[' .. state, '(' .. state .. place)
end

-- running reports whether a delivery of a job holds a share of the lock.
local function running(job)
  if stale.h then flush() end
  return call('ZSCORE', key, 'j' .. job)
end

-- limit is the smallest limit among the holders, whose places start with it.
local function limit()
  if L.limit == 0 then L.limit = limit_of(earliest('h')) end
  return L.limit
end

-- open reads the header of a lock, whose key holds the string value or none.
local function open(value)
  requests, changed, pending, stale = {}, {}, {}, {}
  local top = value and {} or call('ZRANGE', key, '0', '1')
  local token, arrivals, weight, least, reserved, recent, horizon, size, h, w, k, p, o, previous =
    match(top[1] or '#1 0 0 0 9999999999999 0 0 0 0 0 0 0 0 0 ', HEADER)
  if not token then unreadable(match(top[1], '^#(%d+) ')) end
  local e, flow = 0, 0
  if top[1] and sub(top[1], 2, 2) == '2' then
    e, flow, previous = match(previous, '^(%d+) (%d+) (.*)')
    if not e then unreadable('2') end
  end
  L = {
    token = token + 0, arrivals = arrivals + 0, weight = weight + 0, limit = least + 0,
    reserved = reserved + 0, hold = recent + 0, horizon = horizon + 0, size = size + 0,
    h = h + 0, w = w + 0, k = k + 0, p = p + 0, o = o + 0, e = e + 0, flow = flow + 0, previous = previous,
    header = top[1], stored = top[1] ~= nil, sole = false,
    next = top[2] and (match(top[2], '^d%d') and sub(top[2], 2, 17) + 0 or error('DAMAGED', 0)),
  }
  if value then L.sole, L.token = string_holder(value) end
end

-- life is how long a key should last, in milliseconds, if its last deadline is at.
local function life(at) return format('%d', max(at - now, 0) / 1000 + LINGER_MS) end

-- expand turns the string form of a lock into a sorted set.
local function expand(value)
  L.placeholder = clear_string(value, life(L.sole and deadline(L.sole) or now))
  if L.sole then
    L.arrivals = 1
    insert(L.sole)
  end
end

local function idle() return L.size == 0 and L.previous == '' end

-- save writes the records that changed.
local function save()
  if idle() then return end
  if L.placeholder then stage(NO_MEMBER, false) end
  for r, present in pairs(changed) do
    if r.member then
      stage(r.member, false)
      stage(r.deadline_member, false)
    end
    if present then
      stage(encode(r), true)
      stage(deadline_member(r), true)
      L.horizon = max(L.horizon, deadline(r))
    end
  end
  if L.size == 0 then L.arrivals, L.hold, L.reserved, L.horizon = 0, 0, 0, 0 end
  if L.header then stage(L.header, false) end
  stage(format('#%d %d %d %d %d %d %d %d %d %d %d %d %d %d ', L.flow > 0 and 2 or 1, L.token, L.arrivals, L.weight,
    L.limit, L.reserved, L.hold, L.horizon, L.size, L.h, L.w, L.k, L.p, L.o) ..
    (L.flow > 0 and format('%d %d ', L.e, L.flow) or '') .. L.previous, true)
  flush()
end

-- commit is an operation's last command, since undo cannot reverse it. It sets
-- the key's expiry, and makes a lock with nothing in it a string again.
local function commit()
  if not idle() then
    call('PEXPIRE', key, life(L.horizon))
  elseif L.token > 0 then
    begin_writes()
    call('SET', key, format('1 %d', L.token), 'PX', LINGER_MS)
  else
    call('DEL', key)
  end
end
