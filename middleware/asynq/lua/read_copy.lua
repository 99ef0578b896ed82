-- The rest of read.lua, for a task that may have a saved copy.

if missing then
  resolve_copy(id)
else
  unsave(id) -- or the copy would bring it back after it has succeeded
end
return (read())
