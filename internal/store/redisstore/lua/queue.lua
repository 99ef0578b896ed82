-- Replies, and how requests expire. From flow.lua to standby.lua the
-- files have the rules of internal/store/queue, under the same names. A property test
-- holds the two together.
--
-- Reads:   the clock of prelude.lua; L and the requests of lock.lua; flow.lua.
-- Defines: say, notify, tally, last_id, forget_last, leave, find, sweep, tombstone, put_tombstone, in_line.

local function say(line) op.lines[#op.lines + 1] = line end

local function notify(r, client) op.told[#op.told + 1] = { r, client or r.client } end

local function tally(n, r)
  if r.state == 'h' then
    n.holders = n.holders + 1
  elseif not is_tombstone(r) then
    n.waiters = n.waiters + 1
  end
end

-- last_id and forget_last belong to the rules of rounds.lua.
local function last_id(about, place)
  local group = match(about, '&g=([^&]+)')
  return group and '!n' .. sub(place, 1, 3) .. group
end

local function forget_last(r)
  local id = r.state ~= 'h' and not is_tombstone(r) and last_id(r.about, r.place)
  local last = id and load(id)
  if last and last.about == r.place then remove(last) end
end

-- leave removes r for good.
local function leave(r)
  if L.flow > 0 and (r.id == PAUSE or was_slow(r)) then stop_catching_up() end
  remove(r)
  forget_last(r)
  op.check_moved = true
  if r.mark == 'l' then L.previous = r.about end
end

-- find returns a request unless it has expired, which nothing can undo.
local function find(id)
  local r = load(id)
  if not r or deadline(r) > now then return r end
  leave(r)
  tally(op, r)
  -- Until now nobody was granted in its stead, so its release is in time.
  if id == op.id and r.state == 'h' then op.requester_expired = true end
end

-- sweep removes a batch of expired requests.
local function sweep()
  if L.sole then
    find(L.sole.id)
  elseif L.next and L.next <= now then
    local expired = call('ZRANGEBYLEX', key, '[d', format('(d%016d', now + 1), 'LIMIT', '0', BATCH)
    for _, member in ipairs(expired) do find(sub(member, 18)) end
    op.more = #expired == BATCH
  end
end

local function tombstone(id, state)
  local r = new_request(id, state, TOMBSTONE_TTL)
  insert(r)
  return r
end

-- put_tombstone returns a new tombstone, which takes the place of any with that id.
local function put_tombstone(id, liveness)
  local old = find(id)
  if old then remove(old) end
  local r = tombstone(id, 'z')
  r.liveness = liveness
  return r
end

-- in_line returns the first n requests in any of the states, past the place after.
local function in_line(states, after, n)
  local list = {}
  for state in string.gmatch(states, '.') do
    for _, r in ipairs(in_state(state, after, n)) do list[#list + 1] = r end
  end
  table.sort(list, earlier)
  for i = #list, n + 1, -1 do list[i] = nil end
  return list
end
