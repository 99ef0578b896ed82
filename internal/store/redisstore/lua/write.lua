-- How an operation changes its key: wholly or not at all.
--
-- Redis does not roll a script back, and an ACL can deny any one command. So an
-- operation first tries, to no effect, the commands that would undo its writes.
-- It then notes what it writes, and undoes that if a later command fails.
--
-- Reads:   same_slot_key; common.lua; FULL and out_of_memory of fastpath.lua, which it may set.
-- Defines: journal, begin_writes, write_members, clear_string, undo.

-- What undo needs. It is nil until the first write. Then it has the text and
-- the life of a key that was a string, or else lists the members that came and went.
local journal

local function failed(reply) return type(reply) == 'table' and reply.err end

-- begin_writes comes before the first write to a sorted set. ZREM needs no
-- memory, so it also lets the writes that follow it through at maxmemory.
local function begin_writes()
  if journal then return end
  call('ZREM', key, NO_MEMBER)
  journal = {}
end

-- write_members adds members that are absent, and removes some that are present.
-- It adds first, since a key that vanishes while its slot moves out cannot come back.
local function write_members(new, old)
  begin_writes()
  if #new > 0 then
    zadd(new)
    journal[#journal + 1] = { added = new }
  elseif #journal == 0 then
    call('ZADD', key, 'XX', '0', NO_MEMBER)
  end
  if #old > 0 then
    call('ZREM', key, unpack(old))
    journal[#journal + 1] = { removed = old }
  end
end

-- What DUMP gives for a sorted set of NO_MEMBER alone.
local PLACEHOLDER = '\3\1\1\126\1\48\6\0\198\50\125\76\126\252\101\250'

-- clear_string makes way for a sorted set in a key that holds text, and should
-- live for life milliseconds. It reports whether it left NO_MEMBER in the key:
-- while its slot is moving out, only RESTORE can change a key's type.
local function clear_string(text, life)
  local err = failed(pcall_redis('SET', key, text, 'PX', life, 'NX'))
  if err and not find_text(err, FULL, 1, true) then error(err .. ' (SET)', 0) end
  out_of_memory = out_of_memory or err

  local same_slot = #KEYS == 1 and same_slot_key ~= '' and same_slot_key
  local moving = same_slot and find_text(failed(pcall_redis('MGET', same_slot)) or '', 'non local key', 1, true)
  if not moving then
    call('DEL', key)
  elseif failed(pcall_redis('RESTORE', key, life, PLACEHOLDER, 'REPLACE')) then
    error('TRYAGAIN', 0)
  end
  journal = { text = text, life = life }
  return moving
end

-- undo takes back what the current operation has written.
local function undo()
  if not journal then return end
  if journal.text then return call('SET', key, journal.text, 'PX', journal.life) end
  for i = #journal, 1, -1 do
    local step = journal[i]
    if step.added then call('ZREM', key, unpack(step.added)) else zadd(step.removed) end
  end
end
