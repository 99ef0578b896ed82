-- How a contended lock is stored. It stays one key, so that it expires, moves
-- between nodes and fails as a whole: a sorted set whose scores are all 0, and
-- whose members therefore sort as text, in groups by their first byte.
--
--   #1 <sums>              the header, which sorts first
--   d<deadline><id>        when each request lapses, which sorts second
--   j<job>                 each job that holds a share of the lock
--   r<id> <fields>         each request
--   <state><place> <id>    holders (h), waiters (w), and parked jobs that are
--                          asleep (p), woken (k) or passed over (o)

local BATCH, MEMORY, NO_LIMIT = 64, 10000000, 9999999999999
local min, max, floor = math.min, math.max, math.floor

local HEADER = '^#1 (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.*)'
local RECORD = '^r(%S+) (.) (%d*) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.) (%S*) (%S*) (%S*) ()'

-- The lock that the current operation works on, and its key.
local L, key
-- Requests read so far by id (false: there is none), and those that changed.
local requests, changed
-- Members to add (true) or remove (false), and the states that they touch.
local pending, stale

local function decode(member)
  local id, state, place, renewed, liveness, since, granted, token, ttl, weight, limit,
    extensions, reentries, mark, client, secret, job, rest = match(member, RECORD)
  return {
    id = id, state = state, place = place, renewed = renewed + 0, liveness = liveness + 0,
    since = since + 0, granted = granted + 0, token = token + 0, ttl = ttl + 0,
    weight = weight + 0, limit = limit + 0, extensions = extensions + 0, reentries = reentries + 0,
    mark = mark, client = client, secret = secret, job = job, about = sub(member, rest),
    member = member, deadline_member = false,
  }
end

local function encode(r)
  return format('r%s %s %s %d %d %d %d %d %d %d %d %d %d %s %s %s ', r.id, r.state, r.place,
    r.renewed, r.liveness, r.since, r.granted, r.token, r.ttl, r.weight, r.limit,
    r.extensions, r.reentries, r.mark, r.client, r.secret) .. r.job .. ' ' .. r.about
end

local function new_request(id, state, liveness)
  return {
    id = id, state = state, place = '', renewed = now, liveness = liveness, since = 0, granted = 0,
    token = 0, ttl = 0, weight = 0, limit = 0, extensions = 0, reentries = 0,
    mark = '-', client = '', secret = '', job = '', about = '',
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

-- lone_holder reads the string form of a lock: its holder if any, and its token.
local function lone_holder(value)
  local token, granted, renewed, id, terms = match(value, LONE_HOLDER)
  if not token then
    return nil, tonumber(match(value, '^1 (%d+)$') or error('UNKNOWNFORMAT', 0))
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

-- remembered reports whether r is only the memory of a request.
local function remembered(r) return r.state == 'x' or r.state == 'z' end

local function account(r, present)
  local step = present and 1 or -1
  requests[r.id], changed[r], L.size = present and r, present, L.size + step
  if remembered(r) then return end
  local member = r.state .. r.place .. ' ' .. r.id
  if pending[member] == nil then pending[member] = present else pending[member] = nil end
  stale[r.state], L[r.state] = true, L[r.state] + step
  if r.state == 'h' then
    if r.job ~= '' and r.weight ~= r.limit then pending['j' .. r.job] = present end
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

local function failed(reply) return type(reply) == 'table' and reply.err end

-- insist writes to key, even at maxmemory. It does not delete the key to get
-- there: while a cluster moves its slot away, a deleted key cannot come back.
local function insist(command, key, ...)
  local err = failed(pcall_redis(command, key, ...))
  if not err then return end
  if find_text(err, 'OOM', 1, true) then call('PEXPIRE', key, call('PTTL', key) + LINGER_MS) end
  call(command, key, ...)
end

local function put(key, value, px) insist('SET', key, value, 'PX', px) end

local function flush()
  local old, new = {}, {}
  for member, present in pairs(pending) do
    if present then
      new[#new + 1] = '0'
      new[#new + 1] = member
    else
      old[#old + 1] = member
    end
  end
  -- Adding first keeps the key from vanishing in between. See insist.
  if #new > 0 then (#old > 0 and insist or call)('ZADD', key, unpack(new)) end
  if #old > 0 then call('ZREM', key, unpack(old)) end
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
  for i, member in ipairs(list) do list[i] = load(match(member, ' (.*)')) end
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
local function open(lock_key, value)
  key, requests, changed, pending, stale = lock_key, {}, {}, {}, {}
  local top = value and {} or call('ZRANGE', key, '0', '1')
  local token, arrivals, weight, least, reserved, recent, horizon, size, h, w, k, p, o, previous =
    match(top[1] or '#1 0 0 0 9999999999999 0 0 0 0 0 0 0 0 0 ', HEADER)
  if not token then error('UNKNOWNFORMAT', 0) end
  L = {
    token = token + 0, arrivals = arrivals + 0, weight = weight + 0, limit = least + 0,
    reserved = reserved + 0, hold = recent + 0, horizon = horizon + 0, size = size + 0,
    h = h + 0, w = w + 0, k = k + 0, p = p + 0, o = o + 0, previous = previous,
    header = top[1], stored = top[1] ~= nil, next = top[2] and sub(top[2], 2, 17) + 0,
    lone = false,
  }
  if value then L.lone, L.token = lone_holder(value) end
end

-- What DUMP gives for a sorted set whose only member is '~'.
local PLACEHOLDER = '\3\1\1\126\1\48\6\0\198\50\125\76\126\252\101\250'

-- expand clears the string form of a lock away. While its slot is moving out,
-- the key must not be missing even for a moment, and only RESTORE can do that.
local function expand()
  local twin = #KEYS == 1 and ARGV[8]
  if not (twin and find_text(failed(pcall_redis('MGET', twin)) or '', 'non local key', 1, true)) then
    call('DEL', key)
  elseif failed(pcall_redis('RESTORE', key, call('PTTL', key) + LINGER_MS, PLACEHOLDER, 'REPLACE')) then
    error('TRYAGAIN', 0)
  else
    L.placeholder = true
  end
end

-- save writes what changed. A lock with nothing in it is a string again.
local function save()
  if L.size == 0 and L.previous == '' then
    if L.token > 0 then put(key, format('1 %d', L.token), LINGER_MS) else call('DEL', key) end
    return
  end
  if L.placeholder then pending['~'] = false end
  local written = {}
  for r, present in pairs(changed) do
    if r.member then pending[r.member], pending[r.deadline_member] = false, false end
    if present then written[#written + 1] = r end
  end
  for _, r in ipairs(written) do
    pending[encode(r)], pending[deadline_member(r)] = true, true
    L.horizon = max(L.horizon, deadline(r))
  end
  if L.size == 0 then L.arrivals, L.hold, L.reserved, L.horizon = 0, 0, 0, 0 end
  local header = format('#1 %d %d %d %d %d %d %d %d %d %d %d %d %d ', L.token, L.arrivals, L.weight,
    L.limit, L.reserved, L.hold, L.horizon, L.size, L.h, L.w, L.k, L.p, L.o) .. L.previous
  if header ~= L.header then
    if L.header then pending[L.header] = false end
    pending[header] = true
  end
  flush()
  call('PEXPIRE', key, format('%d', max(L.horizon - now, 0) / 1000 + LINGER_MS))
end
