-- Whether the server may have lost data, and so may have forgotten a holder that is
-- still at work. It then grants nothing until that holder has timed out. quarantine.go
-- is the client's side, and docs/architecture.md gives the reasons.
--
-- Reads:   prelude.lua.
-- Defines: quarantine_end, until when nothing is granted; refusal, the reply to new
--          requests if they are turned away; trailer, the last text of the reply.

local quarantine_end, refusal
local trailer = now_text

-- The pass of a server that can evict has its count of evictions too, so it needs a look at that.
local passes = pass == 'any' or pass == 'ask' or find_text(pass, tostring(pcall_redis), 1, true)
if not passes then
  local _, last = find_text(pass, sub(tostring(pcall_redis), 11) .. '=', 1, true)
  local stats = last and pcall_redis('INFO', 'stats')
  passes = type(stats) == 'string' and
    find_text(stats, '\nevicted_keys:' .. match(pass, '^%d+', last + 1) .. '\r', 1, true)
end

local MODULE = '\nmodule:name=qlock,'
if pass == 'ask' then
  local info = pcall_redis('INFO', 'modules')
  trailer = trailer .. (type(info) == 'string' and find_text(info, MODULE, 1, true) and ' 1' or ' 0')
elseif passes then
  -- Nothing has changed since the client's last check.
elseif sub(pass, 1, 1) == '+' then
  quarantine_end = now + sub(pass, 2)
elseif not record_key then
  return redis.error_reply('RECHECK the server has changed')
else
  -- The wait on a new server leaves time for a client that knew an earlier one to say so.
  -- Like every time here it is in microseconds.
  local FIRST_WAIT, DAY = 700000, 86400000000
  local RECORD = '^1 (%S+) (%x+) (%d+) (%d+) (%d+) (%d+) (%a)'
  local max = math.max
  local liveness, strict, layout, silence, known = unpack(ARGV, 3 * #KEYS + 7)
  liveness = liveness + 0

  -- observe returns what the server says of itself, or nothing for one that is not Redis,
  -- or is a replica. Without INFO, the Lua interpreter stands for the server's run.
  local function observe()
    local info, interpreter = pcall_redis('INFO'), sub(tostring(pcall_redis), 11)
    trailer = trailer .. (type(info) == 'string' and find_text(info, MODULE, 1, true) and ' 1' or ' 0')
    if type(info) ~= 'string' then
      return { run = 'lua-' .. interpreter, promotion = '0', evicted = '0', uptime = 0, pass = tostring(pcall_redis), hidden = true }
    end
    local function field(name)
      local _, last = find_text(info, '\n' .. name .. ':', 1, true)
      return last and match(info, '^%S*', last + 1)
    end
    if not field('run_id') then return nil, 'any' end
    if field('role') == 'slave' then return end
    local evicted = field('evicted_keys') or '0'
    return {
      run = field('run_id'), promotion = match(field('master_replid2') or '', '[1-9a-f]%x*') or '0', evicted = evicted,
      uptime = max((field('uptime_in_seconds') or 0) - 1, 0) * 1000000, -- whole seconds may round up
      pass = field('maxmemory_policy') == 'noeviction' and tostring(pcall_redis) or interpreter .. '=' .. evicted,
    }
  end

  local function decode(text)
    local run, promotion, evicted, sign, till, evicting, cause = match(text or '', RECORD)
    return run and {
      run = run, promotion = promotion, evicted = evicted, sign = sign + 0, till = till + 0, evicting = evicting + 0, cause = cause,
    }
  end

  -- find returns what a key holds, and whether this primary serves it. A missing key does not count
  -- while its slot is being migrated, which Redis shows by refusing a command on two keys. The old
  -- owner may have that key, and could not hand it over if the new one had made it too.
  local function find(key)
    local found = pcall_redis('MGET', key)
    if found.err or found[1] or same_slot_key == '' then return found[1], not found.err end
    -- Only a hash tag puts both keys in one slot. After a command on two, Valkey 9.1.0 refuses every script.
    return nil, find_text(key, '^[^{]*{[^}]+}') and not pcall_redis('MGET', key, key .. '+').err
  end

  -- read returns the key of the server's record, what it holds, and whether the call was
  -- redirected. In a cluster the key needs a hash tag that this primary serves.
  local function read()
    local text, served = find(record_key .. shard_tag)
    if served or same_slot_key == '' then return record_key .. shard_tag, text end
    for tag = 0, 255 do
      text, served = find(record_key .. '{' .. tag .. '}')
      if served then return record_key .. '{' .. tag .. '}', text, true end
    end
    return nil, nil, true
  end

  -- describes reports whether a record is of the server as it has been since its start or
  -- its promotion. Redis forgets a promotion once it has had no replica for an hour.
  local function describes(record, server)
    return record and record.run == server.run and (server.promotion == '0' or server.promotion == record.promotion)
  end

  -- recall returns the client's copy of the server's record, and the earliest sign in its others.
  local function recall(server)
    local copy, others_since
    for line in string.gmatch(known, '[^\n]+') do
      local record = decode(line)
      if describes(record, server) then copy = record else others_since = math.min(others_since or now, record.sign) end
    end
    return copy, others_since
  end

  local function wait_until(record, till, cause)
    if till > record.till then record.till, record.cause = till, cause end
  end

  -- first_record is for a server that nobody has seen. Those who held locks before its start
  -- have timed out once it has run for a liveness timeout.
  local function first_record(server, had_locks)
    local record = { run = server.run, promotion = server.promotion, evicted = '0', sign = now, till = 0, evicting = 0, cause = 'n' }
    if server.promotion ~= '0' then
      wait_until(record, now + liveness, 'p')
    elseif had_locks then
      wait_until(record, now + liveness - server.uptime, 'r')
    else
      wait_until(record, now + math.min(FIRST_WAIT, liveness - server.uptime), 'n')
    end
    return record
  end

  -- note_evictions starts the wait anew at each change of the count but a reset to zero.
  local function note_evictions(record, server)
    if server.evicted ~= record.evicted and server.evicted ~= '0' then
      if record.evicting == 0 or now > record.till + liveness then record.evicting = now end
      wait_until(record, now + liveness, 'e')
    elseif now >= record.till then
      record.evicting = 0
    end
    record.evicted = server.evicted
  end

  local function check(server)
    -- Clients without INFO know the server by another name, so they keep a record of their own.
    if server.hidden then record_key = record_key .. 'lua' end
    local key, text, redirected = read()
    local stored, copy, others_since = decode(text), recall(server)
    local record = describes(stored, server) and stored or copy or first_record(server, stored)
    if copy then wait_until(record, copy.till, copy.cause) end

    -- In a cluster, a call also reaches another primary once the slot of the hash tag has moved there.
    -- One that was never promoted, and ran while the earlier server still answered, replaces nothing.
    redirected = redirected or same_slot_key ~= '' and server.promotion == '0' and server.uptime > silence + 0
    if others_since and not copy and not redirected then
      if layout == 'unknown' then return false end
      -- Behind a sharding proxy, a server that was running all along is only another shard.
      if layout == 'one' or now - server.uptime - 2000000 > others_since then
        -- The earlier server may have renewed leases for as long as it answered this client.
        wait_until(record, (now - silence > record.sign and now or record.sign) + liveness, 'r')
      end
    end
    if strict == '1' then wait_until(record, math.min(record.sign, now - server.uptime) + liveness, 'r') end
    note_evictions(record, server)
    if now >= record.till then record.till = 0 end -- or a clock that steps back would revive it

    -- The last field changes once a day, which renews the key's expiry.
    local new_text = format('1 %s %s %s %d %d %d %s %d', record.run, record.promotion, record.evicted,
      record.sign, record.till, record.evicting, record.cause, now / DAY)
    -- A client that cannot store the record goes by its copy.
    if key and new_text ~= text then pcall_redis('SET', key, new_text, 'PX', format('%d', 30 * DAY / 1000)) end

    if now < record.till then
      quarantine_end = record.till
      if record.cause == 'n' then refusal = format('!NEWSERVER %d', record.till - now) end
      if record.evicting ~= 0 and record.till - record.evicting >= 2 * liveness then refusal = '!EVICTING' end
    end
    trailer = trailer .. '\n' .. new_text .. '\n' .. (quarantine_end and '' or server.pass)
    return true
  end

  local server, lasting_pass = observe()
  if lasting_pass then trailer = trailer .. '\n\n' .. lasting_pass end
  if server and not check(server) then return redis.error_reply('OTHERSERVER the address leads to another server') end
end

