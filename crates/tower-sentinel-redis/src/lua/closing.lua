-- Twice the time for which a node sends amendments again.
local RECEIPT_LASTS = 60e6
-- A dead node never releases what it has reserved.
local RESERVATION_LASTS = 300e6

-- Returns the amendments' serial, unless they have been applied before.
local function apply(receipt_key, amendments)
  local parcel = struct.unpack('<d', amendments)
  if parcel <= (tonumber(redis.call('GET', receipt_key)) or 0) then return nil end
  for at = 9, #amendments, 24 do
    local edit, amount, ticket = struct.unpack('<ddd', amendments, at)
    if edit == BAN then
      banned_until = amount > 0 and now + min(amount, 2 ^ 52) or 0
      told = banned_until
    elseif edit == RELEASE then
      reserved = max(reserved - amount, 0)
    else
      amend(edit, min(amount, MOST_OWED), ticket)
      is_changed = true
    end
  end
  return parcel
end

local function grant()
  local fits, granted, ticket, lease_ticket = room(), -1, 0, 0
  if ask ~= NOTHING and fits >= least and banned_until <= now then
    granted = 0
    if ask == TOKENS then
      -- A lease leaves most of the room to other nodes, and takes nothing of a grant.
      local call = max(least, 1)
      local lease = min(extra, ceil(max(fits + min(owed, 0) - needed, 0) / (2 * nodes)))
      lease = lease - lease % call
      -- Short of what is needed, only whole calls are of use.
      granted = fits < needed and fits - fits % call or needed + lease
      if granted > 0 then
        ticket, lease_ticket = take(granted)
        fits, is_changed = room(), true
        if ban_time > 0 and (reserves > 0 or lease > 0) then
          reserved, reserved_until = reserved + (reserves > 0 and granted or lease), now + RESERVATION_LASTS
        end
      end
    end
  end
  return fits, granted, ticket, lease_ticket
end

-- A full Redis must still refuse a key that is spent.
local must_write
local function write(key, value, lasts)
  local outcome = redis.pcall('SET', key, value, 'PX', string.format('%d', min(lasts / 1000 + 1000, 1e12)))
  if outcome.err and must_write then error(outcome) end
end

local function fill(count_key, account_key, receipt_key, numbers, amendments)
  read(count_key, account_key, numbers, amendments)
  open()
  local parcel = amendments ~= '' and apply(receipt_key, amendments)
  local fits, granted, ticket, lease_ticket = grant()
  if ask ~= NOTHING then last_plan = plan end

  local remaining, debt = max(fits, 0), snapshot()
  local count, stored_owed = (is_changed or owed > 0) and cmsgpack.pack(state), owed
  local wait, reset, matters_for = forecast(least, remaining + 1)
  local can_fit = size > 0 and least <= size
  if not can_fit then wait = 0 end
  if size == 0 then reset = 0 end
  if size == 0 or stored_owed < 0 then matters_for = CREDIT_LASTS end

  local begins_ban, is_call = 0, needed > 0 or least == 0
  if ban_time > 0 and ask == TOKENS and is_call and granted < 0 and can_fit and told <= now
      and (reserved == 0 or remaining + reserved < least + debt) then
    begins_ban, banned_until, told = 1, now + ban_time, now + ceil(max(ban_time, wait))
  end

  must_write = granted >= 0 or parcel
  if not only_reads then
    local account = (stored_owed ~= 0 or told > now or reserved > 0 or last_plan ~= 0)
      and cmsgpack.pack({ stored_owed, banned_until, told, reserved, reserved_until, last_plan })
    -- A reload may have lengthened the period since a spent key was written.
    if stored and not is_changed and granted < 0 and redis.call('PTTL', count_key) * 1000 < matters_for then
      count, is_changed = count or stored, true
    end
    if is_changed or account ~= stored_account then
      local lasts = max(matters_for, told - now, reserved > 0 and reserved_until - now or 0)
      -- The count says when a debt was paid, so it must last as long as the account that has the debt.
      if count then write(count_key, count, stored_owed > 0 and lasts or matters_for) end
      if account then
        write(account_key, account, lasts)
      elseif stored_account then
        redis.call('DEL', account_key)
      end
    end
  end
  if parcel then write(receipt_key, string.format('%d', parcel), RECEIPT_LASTS) end

  return struct.pack('<ddddddddddd', granted, wait, life, ticket, lease_ticket, remaining, reset, debt,
    max(banned_until - now, 0), begins_ban, last_plan)
end

local replies, key = {}, 1
for at = 1, #ARGV, 2 do
  local is_filled, reply = pcall(fill, KEYS[key], KEYS[key + 1], KEYS[key + 2], ARGV[at], ARGV[at + 1])
  replies[#replies + 1] = (is_filled or type(reply) == 'table') and reply or { err = reply }
  key = key + (ARGV[at + 1] == '' and 2 or 3)
end
return replies
