-- How jobs take turns in a further lock, as in queue/rounds.go.
--
-- Reads:   L, the requests and the lists of lock.lua; queue.lua.
-- Defines: new_place, is_free, enter and note_last.

local ROUND_SIZE, LAST_ROUND_AT, BACKLOG_SEARCH = 1000, 900000000000, 16

local function number_of(place) return tonumber(sub(place, 4, 15), 10) end

local function place_of(class, n) return format('%s%012d', class, n) end

local function head_in(class, states)
  local head = in_line(states, class, 1)[1]
  return head and sub(head.place, 1, 3) == class and head
end

-- front_in returns the place that the line has reached in a class, as a number.
local function front_in(class)
  local head = head_in(class, 'wkp')
  if not head then
    head = head_in(class, 'oe')
    return head and number_of(head.place)
  end
  local group = last_id(head.about, class)
  for _, r in ipairs(group and in_line('oe', class, min(before('o', head.place) + before('e', head.place), BACKLOG_SEARCH)) or {}) do
    if earlier(r, head) and last_id(r.about, class) == group then return number_of(r.place) end
  end
  return number_of(head.place)
end

-- last_before returns the greatest number of a class below n that the line has, or 0.
local function last_before(class, n)
  local last = 0
  for state in string.gmatch('wkpoe', '.') do
    local from = state .. class
    local has_any = before(state, place_of(class, n)) > before(state, class)
    -- ZREVRANGEBYLEX would be one more command for an ACL to allow.
    local at = has_any and call('ZLEXCOUNT', key, '-', '(' .. place_of(from, n)) - 1
    local member = at and call('ZRANGE', key, at, at)[1]
    if member then last = max(last, number_of(sub(member, 2))) end
  end
  return last
end

-- number_in_round returns nil for a request that goes to the back.
local function number_in_round(r, class)
  local id = last_id(r.about, class)
  if not id or L.arrivals >= LAST_ROUND_AT then
    if id and L.w + L.k + L.p + L.o + L.e == 0 then L.arrivals = 0 end
    return
  end
  local head = front_in(class)
  if not head then return end
  local last = find(id)
  if last then head = max(head, number_of(last.about)) end
  local first = (floor(head / ROUND_SIZE) + 1) * ROUND_SIZE
  for _ = 1, BATCH do
    if L.arrivals < first + ROUND_SIZE - 1 then return max(first, L.arrivals + 1) end
    local n = max(first, last_before(class, first + ROUND_SIZE) + 1)
    if n < first + ROUND_SIZE then return n end
    first = first + ROUND_SIZE
  end
end

-- new_place returns the place of a request that arrives, in a class of three digits.
local function new_place(r, class)
  local n = number_in_round(r, class) or L.arrivals + 1
  L.arrivals = max(L.arrivals, n)
  return place_of(class, n)
end

-- is_free reports whether a holder can have the place back that it had before its grant.
local function is_free(place)
  local n = number_of(place)
  return n <= L.arrivals and last_before(sub(place, 1, 3), n + 1) ~= n
end

-- note_last notes the place of r if it is the last of its group.
local function note_last(r)
  local id = last_id(r.about, r.place)
  if not id then return end
  local last = find(id)
  if last and number_of(last.about) > number_of(r.place) then return end
  put_tombstone(id, deadline(r) - now).about = r.place
end

-- enter inserts r into the line.
local function enter(r)
  insert(r)
  note_last(r)
end
